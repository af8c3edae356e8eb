#include "dlrun/slurm/hand_over.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "dlrun/base/text.hpp"

namespace dlrun::slurm {
namespace {

constexpr std::string_view kToFiles = "files";

// Slurm's own prefix, the plugin's name, and the flag's "dl-".
constexpr std::string_view kJobFlagPrefix = "SLURM_SPANK__SLURM_SPANK_OPTION_dl_dl_";

// A variable for each word spares us a quoting rule.
std::string word_variable(std::size_t index) { return fmt::format("SLURM_DL_SRUN_WORD_{}", index); }

std::string task_ids(int first, int count) {
  std::vector<std::string> ids;
  ids.reserve(count);
  for (int i = 0; i < count; ++i) ids.push_back(std::to_string(first + i));
  return join(ids, ",");
}

}  // namespace

Environment hand_over_to_variables(const HandOver& hand_over) {
  Environment variables{{kHandedOver, std::string(hand_over.output_to_files ? kToFiles : "console")}};
  for (std::size_t i = 0; i < hand_over.srun.size(); ++i) variables[word_variable(i)] = hand_over.srun[i];
  return variables;
}

std::optional<HandOver> hand_over_from_variables(const Environment& environment) {
  HandOver hand_over{.output_to_files = lookup(environment, kHandedOver) == kToFiles};
  for (std::size_t i = 0; environment.contains(word_variable(i)); ++i) {
    hand_over.srun.push_back(environment.at(word_variable(i)));
  }
  return hand_over.srun.empty() ? std::nullopt : std::optional(hand_over);
}

std::string job_flag_variable(std::string option) {
  std::ranges::replace(option, '-', '_');
  return std::string(kJobFlagPrefix) + option;
}

Settings settings_from_job(const Environment& environment) {
  Settings settings;
  for (const OptionSpec& spec : option_table()) {
    const auto given = environment.find(job_flag_variable(spec.name));
    if (given == environment.end()) continue;
    const bool is_switch = spec.value_name == nullptr && given->second != "0";
    settings[spec.name] = {is_switch ? "1" : given->second, fmt::format("the job's --dl-{}", spec.name)};
  }
  return settings;
}

bool is_carrier(std::string_view variable) {
  return variable.starts_with("SLURM_DL") || variable.starts_with("_SLURM_SPANK_OPTION_dl_dl_") ||
         variable.starts_with(kJobFlagPrefix);
}

std::string step_name(const Environment& environment) {
  return lookup(environment, "SLURM_JOB_ID").value_or("") + "." +
         lookup(environment, "SLURM_STEP_ID").value_or("batch");
}

void present_as_task(RankPlan& plan, const Job& job, const FoldedNodes& nodes, const Rank& rank,
                     const Environment& inherited) {
  if (!lookup(inherited, "SLURM_JOB_ID")) return;
  for (const auto& [name, value] : inherited) {
    if (is_carrier(name)) plan.unset.push_back(name);
  }
  const auto set = [&](std::initializer_list<const char*> names, const std::string& value) {
    for (const char* name : names) plan.set.try_emplace(name, value);  // The framework may know better.
  };
  const auto& [hosts, rank_counts] = nodes;
  const int ranks_here = job.nodes.at(rank.node).rank_count;
  set({kRankOfStep}, step_name(inherited));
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
}

}  // namespace dlrun::slurm
