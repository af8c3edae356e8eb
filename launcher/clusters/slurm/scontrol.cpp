// The few things that only slurmctld knows. dlrun is not linked to libslurm, so one build serves every release.
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/command.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun::slurm {
namespace {

// Among scontrol's NAME=VALUE words.
std::string_view field(std::string_view text, std::string_view name_and_equals) {
  for (const auto word : split_words(text)) {
    if (word.starts_with(name_and_equals)) return word.substr(name_and_equals.size());
  }
  return {};
}

// From a line such as "KillWait = 30 sec". Empty where scontrol does not say.
std::string ask_setting(std::string_view name) {
  static const std::string answer = output_of({"scontrol", "show", "config"}).value_or("");
  for (const auto line : split(answer, '\n')) {
    const auto words = split_words(line);
    if (words.size() > 2 && words[0] == name) return std::string(words[2]);
  }
  return "";
}

}  // namespace

Allocation ask_allocation(const std::string& job_id) {
  const auto answer = output_of({"scontrol", "--details", "show", "job", job_id});
  if (!answer) {
    throw failure("scontrol did not say which GPUs job {} has; ask for them with --gpus-per-node, which needs none",
                  job_id);
  }
  Allocation job;
  int sockets_per_node = 1;
  bool is_ours = false;  // An array's id also names all its other tasks.
  for (const auto line : split(*answer, '\n')) {
    if (line.starts_with("JobId=")) is_ours = field(line, "JobId=") == job_id;
    if (!is_ours) continue;
    job.tres_per_node += field(line, "TresPerNode=");
    job.tres_per_job += field(line, "TresPerJob=");
    job.tres_per_task += field(line, "TresPerTask=");
    job.tasks += parse_number(field(line, "NumTasks=")).value_or(0);
    const auto shape = split(field(line, "ReqB:S:C:T="), ':');  // Boards, sockets, cores and threads.
    if (shape.size() > 1) sockets_per_node = parse_number(shape[1], 1, 64).value_or(1);
    job.add_request_per_socket(field(line, "TresPerSocket="), sockets_per_node);
    if (!trim(line).starts_with("Nodes=")) continue;
    for (const auto& host : expand_hosts(field(line, "Nodes=")))
      job.nodes.push_back({.host = host, .gpus = count_gpus(field(line, "GRES="))});
  }
  return job;
}

std::map<std::string, int> ask_job_gpus(const std::string& job_id) {
  std::map<std::string, int> gpus;
  for (const AllocatedNode& node : ask_allocation(job_id).nodes) gpus[node.host] = node.gpus;
  return gpus;
}

Allocation try_to_ask_allocation(const Environment& environment) {
  try {
    return is_on_path("scontrol", environment) ? ask_allocation(require(environment, "SLURM_JOB_ID")) : Allocation();
  } catch (const Error&) {
    return {};
  }
}

std::optional<Duration> ask_kill_wait() { return parse_duration(ask_setting("KillWait")); }

bool appends_output() { return parse_switch(ask_setting("JobFileAppend")).value_or(false); }

std::optional<PortRange> ask_srun_ports(const Environment& environment) {
  return environment.contains("SLURMD_NODENAME") ? std::nullopt : parse_port_range(ask_setting("SrunPortRange"));
}

std::string reachable_name(const std::string& node) {
  if (!resolve(node).empty()) return node;
  const std::string answer = output_of({"scontrol", "show", "node", node}).value_or("");
  std::string address(field(answer, "NodeAddr="));
  if (address.empty()) {
    throw failure("{} cannot find the address of {}, by its name or from scontrol; give --nnodes and --rdzv-endpoint",
                  local_host_name(), node);
  }
  return address;
}

}  // namespace dlrun::slurm
