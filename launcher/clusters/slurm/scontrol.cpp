// The few things that only slurmctld knows. dlrun is not linked to libslurm, so one build serves every release.
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/command.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/slurm/task_count.hpp"

namespace dlrun::slurm {
namespace {

// Among scontrol's NAME=VALUE words.
std::string_view field(std::string_view text, std::string_view name_and_equals) {
  for (const auto word : split_words(text)) {
    if (word.starts_with(name_and_equals)) return word.substr(name_and_equals.size());
  }
  return {};
}

}  // namespace

std::map<std::string, int> ask_job_gpus(const std::string& job_id) {
  const auto answer = output_of({"scontrol", "--details", "show", "job", job_id});
  if (!answer) {
    throw failure("scontrol did not say which GPUs job {} has; ask for them with --gpus-per-node, which needs none",
                  job_id);
  }
  std::map<std::string, int> gpus;
  bool is_ours = false;  // An array's id also names all its other tasks.
  for (const auto line : split(*answer, '\n')) {
    if (line.starts_with("JobId=")) is_ours = field(line, "JobId=") == job_id;
    if (!is_ours || !trim(line).starts_with("Nodes=")) continue;
    for (const auto& host : expand_hosts(field(line, "Nodes="))) gpus[host] = count_gpus(field(line, "GRES="));
  }
  return gpus;
}

std::optional<Duration> ask_kill_wait() {
  const std::string answer = output_of({"scontrol", "show", "config"}).value_or("");
  for (const auto line : split(answer, '\n')) {
    const auto words = split_words(line);  // KillWait = 30 sec
    if (words.size() > 2 && words[0] == "KillWait") return parse_duration(words[2]);
  }
  return std::nullopt;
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
