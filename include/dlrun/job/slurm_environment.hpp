// Slurm's variables: what they say about a process's place in a job, and those that a supervised rank is given.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/job.hpp"

namespace dlrun::slurm {

// Set in dlrun, in the second srun and in its tasks, whenever srun has handed over.
inline constexpr const char* kHandedOver = "SLURM_DL_HANDED_OVER";

// submitit sets this in the batch scripts that it writes.
inline constexpr const char* kSubmititVariable = "SUBMITIT_EXECUTOR";

// Tells the nodes that srun's input, of which every rank gets a copy, is a terminal.
inline constexpr const char* kInputIsTyped = "SLURM_DL_INPUT_IS_TYPED";

// Set in that step if its --output or --error tells tasks apart. The value is random, and names the agents' sockets.
inline constexpr const char* kOutputPerTask = "SLURM_DL_OUTPUT_PER_TASK";

// A rank has step_name() in this variable. A job or step that the rank starts inherits it, but has another name.
inline constexpr const char* kRankOfStep = "DL_SLURM_STEP";

// Slurm leaves each --dl-* flag of sbatch or salloc in a variable with this prefix: its own, our name, and "dl-".
inline constexpr std::string_view kJobFlagPrefix = "SLURM_SPANK__SLURM_SPANK_OPTION_dl_dl_";

// A job id that we made up for a framework, outside Slurm, does not count.
bool is_in_job(const Environment& environment);

// In a job whose nodes are listed too, so that a run can use them.
bool has_allocation(const Environment& environment);

// In a step that srun started. A batch script and salloc's shell are not, whatever they have inherited.
bool is_in_step(const Environment& environment);

// This process is one of our ranks, or was started by one within the same step.
bool is_below_rank(const Environment& environment);

// "4711.0", or "4711.batch".
std::string step_name(const Environment& environment);

// Whether this variable is one in which Slurm, or we, carry something to the nodes. No rank may inherit it.
bool is_carrier(std::string_view variable);

// The variables that make a rank look like the task that srun would have started. `inherited` is its agent's.
Environment task_variables(const Job& job, const FoldedNodes& nodes, const Rank& rank, const Environment& inherited);

// For an srun of our own, which nothing that was meant for the user's steps may shape.
Environment for_helper_step(Environment environment);

// With these, such an srun runs beside the user's steps, takes nothing from them, and never waits for long.
inline constexpr std::string_view kHelperStepFlags =
    "--ntasks-per-node=1 --overlap --gres=none --mem=0 --cpu-bind=none --mpi=none --no-kill --kill-on-bad-exit=0 "
    "--wait=0 --immediate=10 --chdir=/ --quiet";

}  // namespace dlrun::slurm
