// What the plugin and dlrun agree on for a supervised run under Slurm.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun::slurm {

// srun executes dlrun, which runs the user's srun line again with the agent as its program.
struct HandOver {
  std::vector<std::string> srun;  // The path of srun, and the user's options.
  bool output_to_files = false;   // The options say where output goes, so it is srun's to carry.
  Settings settings;              // As data rather than flags, so that an older dlrun can skip one.
};

Environment hand_over_to_variables(const HandOver& hand_over);
std::optional<HandOver> hand_over_from_variables(const Environment& environment);

// Tells the agents that srun has --input=0, so the input of a node's first task is not for its other ranks.
inline constexpr const char* kInputForFirstRank = "SLURM_DL_INPUT_FOR_FIRST_RANK";

// Tells the plugin on the nodes that only a node's first task has anything to do, so the others need not execute dlrun.
inline constexpr const char* kOtherTasksAreIdle = "SLURM_DL_OTHER_TASKS_ARE_IDLE";

// In a job's environment, tells its steps that the task count they inherit is not the user's.
inline constexpr const char* kCountIsOurs = "SLURM_DL_TASK_PER_GPU";

// In a job's environment, says that the job has --no-kill.
inline constexpr const char* kJobHasNoKill = "SLURM_DL_NO_KILL";

// Likewise, that it has --signal, and with which value. 0.1.0 gives 1 in place of the value.
inline constexpr const char* kJobHasSignal = "SLURM_DL_SIGNAL";

// The --dl-* flags that sbatch or salloc was given, and the variable in which Slurm leaves each.
Settings settings_from_job(const Environment& environment);
std::string job_flag_variable(std::string option);

}  // namespace dlrun::slurm
