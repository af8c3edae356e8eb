#include "dlrun/job/slurm_environment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::slurm {
namespace {

// They say which cluster and job, and who pays. Any other of Slurm's or ours would shape the step.
constexpr std::array<std::string_view, 9> kKeptVariables{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET",
                                                         "SLURM_JWT",  "SLURM_JOB_ID",      "SLURM_ACCOUNT",
                                                         "SLURM_QOS",  "SLURM_RESERVATION", "SLURM_WCKEY"};
constexpr std::array<std::string_view, 8> kDroppedPrefixes{"SLURM",   "_SLURM", "SRUN_",        "DLRUN_",
                                                           "MASTER_", "DL_",    "CUDA_VISIBLE", "PYXIS_"};

// A batch script inherits every variable of a step in which sbatch was run, so only the processes can tell.
bool is_below_batch_script(const Environment& environment) {
  const auto command_has = [](pid_t process, std::string_view text) {
    return file_text(fmt::format("/proc/{}/cmdline", process)).find(text) != std::string::npos;
  };
  const pid_t task = parse_number(lookup(environment, "SLURM_TASK_PID").value_or("")).value_or(0);
  if (command_has(task, "/slurm_script")) return true;
  const auto stat = read_process_stat(task);
  return stat && command_has(stat->parent, ".batch]");
}

std::string task_ids(int first, int count) {
  std::vector<std::string> ids;
  ids.reserve(count);
  for (int i = 0; i < count; ++i) ids.push_back(std::to_string(first + i));
  return join(ids, ",");
}

}  // namespace

bool is_in_job(const Environment& environment) {
  return lookup(environment, "SLURM_JOB_ID") && !is_leftover(environment, "SLURM_JOB_ID");
}

bool has_allocation(const Environment& environment) {
  return is_in_job(environment) && lookup(environment, "SLURM_JOB_NODELIST");
}

// salloc's shell may run in a step too, whose id is beyond an int.
bool is_in_step(const Environment& environment) {
  return parse_number(lookup(environment, "SLURM_STEP_ID").value_or("")) && !is_below_batch_script(environment);
}

bool is_below_rank(const Environment& environment) {
  return lookup(environment, kRankOfStep) == step_name(environment);
}

std::string step_name(const Environment& environment) {
  return lookup(environment, "SLURM_JOB_ID").value_or("") + "." +
         lookup(environment, "SLURM_STEP_ID").value_or("batch");
}

Environment for_helper_step(Environment environment) {
  std::erase_if(environment, [](const auto& entry) {
    const auto starts = [&](std::string_view prefix) { return entry.first.starts_with(prefix); };
    return std::ranges::any_of(kDroppedPrefixes, starts) && std::ranges::count(kKeptVariables, entry.first) == 0;
  });
  return environment;
}

bool is_carrier(std::string_view variable) {
  return variable.starts_with("SLURM_DL") || variable.starts_with("_SLURM_SPANK_OPTION_dl_dl_") ||
         variable.starts_with(kJobFlagPrefix);
}

Environment task_variables(const Job& job, const FoldedNodes& nodes, const Rank& rank, const Environment& inherited) {
  Environment variables;
  const auto set = [&](std::initializer_list<const char*> names, const std::string& value) {
    for (const char* name : names) variables[name] = value;
  };
  const auto& [hosts, rank_counts] = nodes;
  const int ranks_here = job.nodes.at(rank.node).rank_count;
  set({"SLURM_PROCID"}, std::to_string(rank.global));
  set({"SLURM_LOCALID"}, std::to_string(rank.local));
  set({"SLURM_NODEID"}, std::to_string(rank.node));
  set({"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"}, std::to_string(job.world_size));
  set({"SLURM_NTASKS_PER_NODE"}, std::to_string(ranks_here));
  set({"SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"}, rank_counts);
  set({"SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_STEP_NUM_NODES"}, std::to_string(job.nodes.size()));
  set({"SLURM_STEP_NODELIST"}, hosts);

  // An agent's ranks are consecutive. Where each has a task of its own they need not be, and Slurm's list is right.
  const bool has_own_task = !inherited.contains(kHandedOver) &&
                            std::ssize(split(lookup(inherited, "SLURM_GTIDS").value_or(""), ',')) == ranks_here &&
                            lookup(inherited, "SLURM_PROCID") == std::to_string(rank.global);
  if (!has_own_task) set({"SLURM_GTIDS"}, task_ids(rank.global - rank.local, ranks_here));
  return variables;
}

}  // namespace dlrun::slurm
