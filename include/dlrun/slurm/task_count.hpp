// From a request for GPUs to the Slurm options that give one task per GPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/slurm/gpu_account.hpp"

namespace dlrun::slurm {

// The options that plan_tasks looks at.
std::vector<std::string> task_option_names();

struct TaskPlan {
  GpuRequest gpus;
  std::vector<std::string> reset;
  std::vector<std::pair<std::string, std::string>> set;
  std::string change;      // What was changed, for the user. Empty if nothing was.
  std::string added_gpus;  // The option that asks for GPUs that the job holds unasked, if one was added.
  std::string advice;
};

// The nodes that a new job may get. Asking costs the controller time, so it is done only where the answer matters.
struct Candidates {
  std::vector<AllocatedNode> nodes;
  bool are_given_whole = false;  // By --exclusive, or by their partition.
  bool are_for_a_step = false;   // As with a bare srun. In a job of sbatch, each srun asks for its own GPUs.
};

// `release` is such as 2205 for 22.05. Throws, with a command that works, where it cannot give the layout.
// `ranks_per_node`, unless it is 0, is what the framework wants in place of a task per GPU.
TaskPlan plan_tasks(const GivenOptions& given, const std::optional<Allocation>& allocation, int release,
                    int ranks_per_node = 0, const std::function<Candidates()>& ask_candidates = nullptr);

}  // namespace dlrun::slurm
