// What the plugin and dlrun agree on for a supervised run under Slurm, and what its ranks are told.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/rank_plan.hpp"

namespace dlrun::slurm {

// srun executes dlrun, which runs the user's srun line again with the agent as its program.
struct HandOver {
  std::vector<std::string> srun;  // The path of srun, and the user's options.
  bool output_to_files = false;   // The options say where output goes, so it is srun's to carry.
};

Environment hand_over_to_variables(const HandOver& hand_over);
std::optional<HandOver> hand_over_from_variables(const Environment& environment);

// Set in dlrun, in the second srun and in its tasks, whenever srun has handed over.
inline constexpr const char* kHandedOver = "SLURM_DL_HANDED_OVER";

// In a job's environment, tells its steps that the task count they inherit is not the user's.
inline constexpr const char* kCountIsOurs = "SLURM_DL_TASK_PER_GPU";

// In a job's environment, says that the job has --no-kill.
inline constexpr const char* kJobHasNoKill = "SLURM_DL_NO_KILL";

// The --dl-* flags that sbatch or salloc was given, and the variable in which Slurm leaves each.
Settings settings_from_job(const Environment& environment);
std::string job_flag_variable(std::string option);

// Whether this variable is one in which Slurm, or we, carry something to the nodes. No rank may inherit it.
bool is_carrier(std::string_view variable);

// A rank has step_name() in this variable. A job or step that the rank starts inherits it, but has another name.
inline constexpr const char* kRankOfStep = "DL_SLURM_STEP";
std::string step_name(const Environment& environment);

// Makes a rank that an agent forks look like the task that srun would have started. `inherited` is the agent's.
void present_as_task(RankPlan& plan, const Job& job, const FoldedNodes& nodes, const Rank& rank,
                     const Environment& inherited);

}  // namespace dlrun::slurm
