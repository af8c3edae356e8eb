// From a request for GPUs to the Slurm options that give one task per GPU.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/job.hpp"

namespace dlrun::slurm {

// An option of srun, sbatch or salloc, as Slurm's own parser reports it.
struct GivenOption {
  std::string value;
  bool inherited = false;  // It came from a SLURM_* variable.
};
using GivenOptions = std::map<std::string, GivenOption, std::less<>>;

// The options that plan_tasks looks at.
std::vector<std::string> task_option_names();

struct AllocatedNode {
  std::string host;
  int cpus = 0;
  int gpus = 0;
};

// The job in which a step is to run.
struct Allocation {
  std::vector<AllocatedNode> nodes;
  std::string tres_per_node;
  std::string tres_per_job;
  int tasks = 0;
  int tasks_per_node = 0;
  bool count_is_ours = false;  // We set the job's task count, so a step that inherits it may derive another.
};

// The GPUs asked for: so many on each node or, failing that, so many in all.
struct GpuRequest {
  int per_node = 0;
  int total = 0;
  int per_task = 0;
  std::string type;  // Of `total`, if it names exactly one.
  bool several_types = false;
};

struct TaskPlan {
  GpuRequest gpus;
  std::vector<std::string> reset;
  std::vector<std::pair<std::string, std::string>> set;
  std::string change;  // What was changed, for the user. Empty if nothing was.
  std::string advice;
};

// `release` is such as 2205 for 22.05. Throws, with a command that works, where it cannot give the layout.
// `ranks_per_node`, unless it is 0, is what the framework wants in place of a task per GPU.
TaskPlan plan_tasks(const GivenOptions& given, const std::optional<Allocation>& allocation, int release,
                    int ranks_per_node = 0);

// The GPUs in a list such as "gres/gpu:a100:4,gres/nic:1" or "gpu:8(IDX:0-3,6-9)".
int count_gpus(std::string_view tres);

// Says so if the ranks leave GPUs idle or share them. `gpus` holds each node's count, where known.
std::optional<std::string> describe_mismatch(const std::vector<Node>& nodes, const GpuRequest& request,
                                             const std::map<std::string, int>& gpus);

}  // namespace dlrun::slurm
