#include "doctor/node_steps.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun::doctor {
namespace {

using namespace std::chrono_literals;
using Nodes = std::vector<const SlurmNode*>;

constexpr std::size_t kStepsAtOnce = 32;
constexpr auto kStepTime = 3min;
constexpr int kMebibytes = 2048;
constexpr std::string_view kMark = "dlrun-doctor step=";

// Empty if the node is in none that this user can submit to.
std::string partition_of(const SlurmSite& site, const SlurmNode& node, const Environment& environment) {
  const auto wanted = lookup(environment, "SLURM_PARTITION");
  std::string name;
  for (const Partition& partition : site.partitions) {
    if (!partition.is_up || !partition.has(node) || wanted.value_or(partition.name) != partition.name) continue;
    if (name.empty() || partition.is_default) name = partition.name;
  }
  return name;
}

Nodes named_nodes(const SlurmSite& site, const std::vector<std::string>& names) {
  Nodes nodes;
  for (const auto& name : names) {
    nodes.push_back(site.find(name));
    if (nodes.back() == nullptr) throw usage_error("{} is not a node of this cluster; sinfo lists them", quote(name));
  }
  return nodes;
}

// The job that the doctor runs in, if any.
struct OwnJob {
  std::string id;
  std::vector<std::string> nodes;
  std::map<std::string, int> gpus;
};

Command step_options(const SlurmSite& site, const SlurmNode& node, const OwnJob& job, const Environment& environment) {
  Command options;
  int gpus = 0;
  if (job.id.empty()) {
    options.push_back(fmt::format("--time={}", kStepTime.count()));
    if (const auto name = partition_of(site, node, environment); !name.empty())
      options.push_back("--partition=" + name);
    // Beside other jobs it takes no GPU, and not the default memory, which may be all there is.
    if (node.state.starts_with("IDLE")) {
      gpus = node.gpus;
    } else {
      options.push_back(fmt::format("--mem={}M", std::min(node.mebibytes, kMebibytes)));
    }
  } else {
    options.emplace_back("--overlap");
    gpus = job.gpus.contains(node.name) ? job.gpus.at(node.name) : 0;
    // 22.05 refuses GPUs that any node of the job lacks, unless that node is excluded.
    std::vector<std::string> others = job.nodes;
    std::erase(others, node.name);
    if (!others.empty()) options.push_back("--exclude=" + fold_hosts(others));
    if (gpus == 0) options.emplace_back("--gres=none");
  }
  if (gpus > 0) options.push_back(fmt::format("--gpus-per-node={}", gpus));
  return options;
}

Command step_command(const SlurmNode& node, const Command& options, const StepRequest& request) {
  const auto seconds = std::max<std::int64_t>(std::chrono::ceil<std::chrono::seconds>(request.wait).count(), 1);
  Command command{"srun",
                  "--job-name=dlrun-doctor",
                  "--nodelist=" + node.name,
                  "--nodes=1",
                  "--ntasks=1",
                  "--quiet",
                  "--chdir=/",
                  fmt::format("--immediate={}", seconds)};
  command.insert(command.end(), options.begin(), options.end());
  if (request.through_plugin) command.insert(command.end(), {"--dl-framework=generic", "--dl-bind=none"});
  // The shell answers for the plugin, since the node may lack dlrun too.
  const std::string script = fmt::format(R"(echo "{}${}"; exec "$@")", kMark, slurm::kRankOfStep);
  command.insert(command.end(), {"/bin/sh", "-c", script, "sh"});
  command.insert(command.end(), request.doctor.begin(), request.doctor.end());
  return command;
}

Finding explain_no_start(const Outcome& outcome, const StepRequest& request) {
  const auto says = [&](const char* words) { return outcome.errors.find(words) != std::string::npos; };
  if (says("Unable to allocate resources") || says("Unable to create step")) {
    const std::string_view last = split(trim(outcome.errors), '\n').back();
    return warning(
        fmt::format("not checked, as Slurm started no step within {}: {}", format_duration(request.wait), quote(last)),
        "correct what Slurm names, give a longer --doctor-wait, set SLURM_PARTITION or SLURM_ACCOUNT, or run it inside "
        "a job");
  }
  return fault("a step does not run: " + outcome.complaint(), "see slurmd's log on the node");
}

// Without a choice of the user's, a batch of those that are free: GPU nodes first.
Nodes choose_nodes(const SlurmSite& site, const StepRequest& request, const OwnJob& job, Findings& findings) {
  if (!request.hosts.empty()) return named_nodes(site, request.hosts);
  Nodes candidates = named_nodes(site, job.nodes);
  for (const bool with_gpus : {true, false}) {
    for (const SlurmNode& node : site.nodes) {
      if (job.id.empty() && (node.gpus > 0) == with_gpus) candidates.push_back(&node);
    }
  }
  Nodes chosen;
  Finding busy = skipped("not checked: busy, out of service or in no open partition", "name them with --hosts");
  Finding beyond = skipped(fmt::format("not checked: beyond the first {}", kStepsAtOnce), busy.fix);
  for (const SlurmNode* node : candidates) {
    if (job.id.empty() && (!node->takes_jobs() || partition_of(site, *node, request.environment).empty())) {
      busy.hosts.push_back(node->name);
    } else if (chosen.size() == kStepsAtOnce) {
      beyond.hosts.push_back(node->name);
    } else {
      chosen.push_back(node);
    }
  }
  for (const Finding& finding : {busy, beyond}) {
    if (!finding.hosts.empty()) add(findings, "nodes", "", {finding});
  }
  return chosen;
}

}  // namespace

Findings read_step(const std::string& node, const Outcome& outcome, const StepRequest& request) {
  Findings findings;
  // A task prolog may print before it.
  const auto mark = outcome.output.find(kMark);
  if (mark == std::string::npos) {
    add(findings, "nodes", node, {explain_no_start(outcome, request)});
    return findings;
  }
  const auto lines = split(std::string_view(outcome.output).substr(mark), '\n');
  if (request.through_plugin) {
    add(findings, "plugin", node,
        {lines[0] != kMark
             ? ok("a step got its rank from the plugin")
             : fault("srun accepts --dl-framework, but it does nothing: the node does not load the plugin",
                     "install the plugin, its libraries and its line of plugstack.conf on the node too")});
  }
  try {
    for (Finding& finding : from_json_report(lines.size() > 1 ? lines[1] : "")) {
      if (finding.hosts.empty()) continue;  // What holds for the whole cluster has been said.
      finding.hosts = {node};
      findings.push_back(std::move(finding));
    }
  } catch (const std::exception&) {
    add(findings, "nodes", node,
        {warning("the node's own checks did not run: " + outcome.complaint(),
                 fmt::format("install this release of dlrun as {} on the node; supervised runs need it there too",
                             request.doctor.at(0)))});
  }
  return findings;
}

Findings examine_nodes(const SlurmSite& site, const StepRequest& request) {
  OwnJob job{.id = lookup(request.environment, "SLURM_JOB_ID").value_or("")};
  if (!job.id.empty()) job.nodes = expand_hosts(require(request.environment, "SLURM_JOB_NODELIST"));
  const auto partition = lookup(request.environment, "SLURM_PARTITION");
  if (partition && job.id.empty() && std::ranges::count(site.partitions, *partition, &Partition::name) == 0) {
    throw usage_error("SLURM_PARTITION={} is not one partition of this cluster; sinfo lists them", quote(*partition));
  }
  Findings findings;
  const Nodes nodes = choose_nodes(site, request, job, findings);
  if (nodes.empty()) return findings;
  if (!job.id.empty()) job.gpus = slurm::ask_job_gpus(job.id);

  std::vector<std::string> names;
  std::vector<Command> commands;
  for (const SlurmNode* node : nodes) {
    names.push_back(node->name);
    commands.push_back(step_command(*node, step_options(site, *node, job, request.environment), request));
  }
  say(fmt::format("{} on each of {}, and waiting up to {} for it to start; --standalone leaves this out",
                  job.id.empty() ? "submitting a job of one task" : "starting a step of one task", fold_hosts(names),
                  format_duration(request.wait)));
  for (std::size_t first = 0; first < commands.size(); first += kStepsAtOnce) {
    const auto batch = std::span(commands).subspan(first, std::min(kStepsAtOnce, commands.size() - first));
    const auto outcomes = run_commands({batch.begin(), batch.end()}, slurm::for_helper_step(request.environment),
                                       request.wait + kStepTime);
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      for (Finding& finding : read_step(names[first + i], outcomes[i], request)) findings.push_back(std::move(finding));
    }
  }
  return findings;
}

}  // namespace dlrun::doctor
