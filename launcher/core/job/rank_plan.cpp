#include "dlrun/job/rank_plan.hpp"

#include "dlrun/base/text.hpp"
#include "dlrun/job/apptainer.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"
#include "dlrun/job/rank_files.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun {
namespace {

void add_interface(FrameworkVariables& variables, const Options& options, const std::string& interface) {
  if (interface.empty()) return;
  // Left alone, Gloo uses the address of the host's own name, which is often 127.0.1.1.
  variables.tuning["GLOO_SOCKET_IFNAME"] = interface;
  // NCCL chooses well by itself. "=" asks it for this name rather than for all that start with it.
  if (!options.iface.empty()) variables.tuning["NCCL_SOCKET_IFNAME"] = "=" + interface;
}

constexpr const char* kGpuAddresses = "DL_GPU_PCI";
constexpr const char* kNics = "DL_NICS";
constexpr const char* kInputVariable = "DL_INPUT";

Rank with_gpus(Rank rank, const Placement& placement) {
  rank.gpus.clear();
  for (const Gpu& gpu : placement.gpus) {
    rank.gpus.push_back(placement.sees_only_its_gpus ? static_cast<int>(rank.gpus.size()) : gpu.index);
  }
  return rank;
}

// --gpus-per-task and MIG hide a node's other GPUs unasked, which to a framework is the same as the option.
FrameworkVariables framework_variables(const Framework& framework, const Job& job, const Rank& rank,
                                       const Placement& placement) {
  if (!placement.sees_only_its_gpus || job.options.gpu_visibility == GpuVisibility::kOwn) {
    return framework.environment(job, with_gpus(rank, placement));
  }
  Job as_placed = job;
  as_placed.options.gpu_visibility = GpuVisibility::kOwn;
  return framework.environment(as_placed, with_gpus(rank, placement));
}

void add_placement(FrameworkVariables& variables, const Rank& rank, const Placement& placement) {
  variables.identity["DL_LOCAL_INDEX"] = std::to_string(rank.local);
  if (const auto addresses = placement.gpu_addresses(); !addresses.empty()) {
    variables.identity[kGpuAddresses] = join(addresses, ",");
  }
  if (!placement.nics.empty()) variables.identity[kNics] = join(placement.nics, ",");
  for (const auto& [name, value] : placement.visibility) variables.identity[name] = value;
  // Scripts open cuda:LOCAL_RANK.
  if (placement.sees_only_its_gpus && variables.identity.contains("LOCAL_RANK")) variables.identity["LOCAL_RANK"] = "0";
  for (const auto& [name, threads] : variables.least_threads) {
    if (!placement.cpus.empty() && std::ssize(placement.cpus) < threads)
      variables.tuning[name] = std::to_string(threads);
  }
  // CUDA's own order, fastest first, cannot be known without starting CUDA.
  if (!placement.gpus.empty()) variables.tuning["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
}

// Tuning yields to the user's values. What is left of it is listed, so that a launch inside the rank can tell the two
// apart, and what an enclosing run has listed in this way is removed.
RankPlan plan_for_framework(const Framework& framework, const Job& job, const Rank& rank, const RankContext& context,
                            const Environment& inherited) {
  const Environment users = without_leftovers(inherited);
  Rank with_files = rank;
  with_files.probe = context.probe;
  FrameworkVariables variables = framework_variables(framework, job, with_files, context.placement);
  if (!variables.refusal.empty()) throw usage_error("{}", variables.refusal);
  add_placement(variables, rank, context.placement);
  add_interface(variables, job.options, context.interface);
  variables.tuning.merge(cache_variables(context.cache_directory));
  if (context.supervision != nullptr) variables.identity.merge(Environment(context.supervision->accelerate_variables));

  // Python holds back 8 KiB of what it prints into a pipe or a file. A rank that is killed would lose that, and one
  // that prints little would look hung.
  variables.tuning["PYTHONUNBUFFERED"] = "1";
  variables.identity["DL_ROLE"] = variables.role.empty() ? job.role : variables.role;
  check_sizes(variables.identity, job);

  RankPlan plan{.set = std::move(variables.identity),
                .unset = std::move(variables.unset),
                .argv = variables.argv.empty() ? job.command : variables.argv,
                .placement = context.placement};
  Environment defaults;
  for (auto& [name, value] : variables.tuning) {
    if (!users.contains(name)) defaults[name] = plan.set[name] = std::move(value);
  }
  // A nested launch needs a master of its own, also where the user chose this one.
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT"}) {
    if (const auto value = lookup(plan.set, name)) defaults[name] = *value;
  }
  plan.set[std::string(kDefaultsVariable)] = list_defaults(defaults);

  const Settings inputs = settings_from_variables(inherited);
  for (const auto& [name, setting] : inputs) plan.unset.push_back(setting.origin);
  for (const auto& [name, value] : inherited) {
    if (!users.contains(name) && !plan.set.contains(name)) plan.unset.push_back(name);
  }
  for (const char* name : {kGpuAddresses, kNics}) {
    if (users.contains(name) && !plan.set.contains(name)) plan.unset.emplace_back(name);  // An enclosing run's.
  }
  return plan;
}

void add_slurm_variables(RankPlan& plan, const Job& job, const Rank& rank, const Supervision* supervision,
                         const Environment& inherited) {
  for (const auto& [name, value] : inherited) {
    if (slurm::is_carrier(name)) plan.unset.push_back(name);
  }
  plan.set[slurm::kRankOfStep] = slurm::step_name(inherited);
  // A value that the framework has set is kept.
  if (supervision != nullptr) plan.set.merge(slurm::task_variables(job, supervision->nodes, rank, inherited));
}

// An mpirun's variables describe the agent. They are true of a rank only if it takes the agent's place in the job, and
// then they are marked as leftovers.
void settle_starter_variables(RankPlan& plan, const Job& job, const Supervision& supervision) {
  const Environment& variables = supervision.starter_variables;
  if (variables.empty()) return;
  if (supervision.agent_has_one_rank || job.world_size == std::ssize(job.nodes)) {
    plan.set[std::string(kDefaultsVariable)] += " " + list_defaults(variables);
  } else {
    for (const auto& [name, value] : variables) plan.unset.push_back(name);
  }
}

// A node's first rank may launch what it likes, such as an evaluation, and so may a rank that is Python from the start.
void guard_against_nested_launch(RankPlan& plan, const Rank& rank, const Environment& inherited) {
  const bool is_python =
      plan.argv.empty() || base_name(plan.argv[0]).starts_with("python") || plan.argv[0].ends_with(".py");
  const auto value = lookup(inherited, kNestedLaunchVariable);
  if (value && value != kNestedLaunchRefusal) return;
  if (rank.local > 0 && !is_python && !plan.placement.gpus.empty()) {
    plan.set[kNestedLaunchVariable] = kNestedLaunchRefusal;
  } else if (value) {
    plan.unset.emplace_back(kNestedLaunchVariable);
  }
}

// As an enclosing run has put on PYTHONPATH.
bool is_probe_archive(std::string_view path) {
  const auto parts = split(path, '/');
  return parts.size() == 5 && path.starts_with("/proc/") && parts[3] == "fd" &&
         parse_number(parts[4], kFirstProbeDescriptor);
}

void add_probe(RankPlan& plan, const Rank& rank, const ProbeFiles& files, const Environment& inherited) {
  if (files.archive < 0) return;
  std::string path = archive_path(files);
  const std::string users = lookup(plan.set.contains("PYTHONPATH") ? plan.set : inherited, "PYTHONPATH").value_or("");
  for (const auto entry : split(users, ':')) {
    if (!is_probe_archive(entry)) path.append(":").append(entry);
  }
  plan.set["PYTHONPATH"] = path;
  if (files.journal < 0) return;
  plan.set["DL_PROBE"] = fmt::format("{}:{}:{}:{}", files.journal_inode, rank.global, files.holder, files.journal);
}

// For python/probe/dlrun_input.py, which makes a debugger work on a rank that is not at the user's terminal.
void add_input(RankPlan& plan, const Rank& rank, const RankContext& context, const Environment& inherited) {
  const Supervision* const supervision = context.supervision;
  if (supervision != nullptr && !supervision->input_socket.empty()) {
    plan.set[kInputVariable] = fmt::format("ask {} {}", supervision->input_socket, rank.global);
  } else if (context.probe.archive >= 0 && inherited.contains(slurm::kInputIsTyped)) {
    plan.set[kInputVariable] = supervision != nullptr ? "broadcast" : "broadcast lines";
  } else if (inherited.contains(kInputVariable)) {
    plan.unset.emplace_back(kInputVariable);
  }
}

// A shell reads the command, so quotes and the rank's variables work in it, and env lets it start with assignments.
void add_wrap(RankPlan& plan, const Job& job, const Rank& rank) {
  if (!job.options.wrapped_ranks.has(rank.global)) return;
  constexpr std::string_view kRank = "{rank}";
  std::string command = fill_in_host(job.options.wrap_command, job.nodes.at(rank.node).host);
  while (command.find(kRank) != std::string::npos) {
    command.replace(command.find(kRank), kRank.size(), std::to_string(rank.global));
  }
  plan.wrapped = plan.argv;
  plan.argv.insert(plan.argv.begin(), {"/bin/sh", "-c", fmt::format(R"(exec env {} "$@")", command), "wrap"});
}

}  // namespace

RankPlan plan_rank(const Framework& framework, const Job& job, const Rank& rank, const RankContext& context,
                   const Environment& inherited) {
  RankPlan plan = plan_for_framework(framework, job, rank, context, inherited);
  if (slurm::is_in_job(inherited)) add_slurm_variables(plan, job, rank, context.supervision, inherited);
  if (const Supervision* supervision = context.supervision) {
    plan.unset.insert(plan.unset.end(), supervision->secret_variables.begin(), supervision->secret_variables.end());
    settle_starter_variables(plan, job, *supervision);
    const std::string& directory = supervision->heartbeat_directory;
    if (!directory.empty()) {
      plan.set["DL_HEARTBEAT_FILE"] = heartbeat_file(directory);
      plan.set["DL_STACK_FILE"] = "/dev/null";  // For programs that were written when we read stacks from a file.
    }
  }
  add_probe(plan, rank, context.probe, inherited);
  add_input(plan, rank, context, inherited);
  guard_against_nested_launch(plan, rank, inherited);
  add_wrap(plan, job, rank);
  pass_into_apptainer(plan, inherited);  // Last, since it copies all the others.
  return plan;
}

}  // namespace dlrun
