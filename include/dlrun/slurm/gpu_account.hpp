// The one account of a job's GPUs: those that it asked for, those that it holds, and what is said where the ranks do
// not match them. The plugin fills it in from libslurm, and dlrun from scontrol.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/job.hpp"

namespace dlrun::slurm {

// An option of srun, sbatch or salloc, as Slurm's own parser reports it.
struct GivenOption {
  std::string value;
  bool inherited = false;  // It came from a SLURM_* variable.
};
using GivenOptions = std::map<std::string, GivenOption, std::less<>>;

// Empty if the option is not given.
std::string value_of(const GivenOptions& given, std::string_view name);
GivenOptions typed_only(GivenOptions given);

struct AllocatedNode {
  std::string host;
  int cpus = 0;
  int gpus = 0;
};

// The job in which a step is to run.
struct Allocation {
  std::vector<AllocatedNode> nodes;  // With what the job holds. On a whole node that is more than it asked for.
  std::string tres_per_node;
  std::string tres_per_job;
  std::string tres_per_task;
  int tasks = 0;
  int tasks_per_node = 0;
  int made_up_tasks =
      0;  // The count that sbatch exports unasked, beside an option such as --hint or --threads-per-core.
  bool count_is_ours = false;     // We set the job's task count, so a step that inherits it may derive another.
  bool is_in_shell_step = false;  // As after `srun --pty bash`, whose count of one task is not meant for us.

  void add_request_per_socket(std::string_view tres, int sockets_per_node);
  int gpus() const;
  int gpus_on(std::string_view host) const;
};

// The GPUs asked for: so many on each node or, failing that, so many in all.
struct GpuRequest {
  int per_node = 0;
  int total = 0;
  int per_task = 0;
  std::string type;  // Of `total`, if it names exactly one.
  bool several_types = false;
  bool is_typed = false;  // On this command line, rather than inherited from the job.

  bool is_empty() const { return per_node == 0 && total == 0 && per_task == 0; }
};

// By the first of these that names GPUs: the typed options, the inherited ones, the job.
GpuRequest requested_gpus(const GivenOptions& given, const std::optional<Allocation>& allocation);

// Whether any option asks for GPUs, or for none.
bool mentions_gpus(const GivenOptions& given);

// The GPUs in a list such as "gres/gpu:a100:4,gres/nic:1" or "gpu:8(IDX:0-3,6-9)".
int count_gpus(std::string_view tres);

// What --gpus-per-task has left in a job's variables, or 0.
int gpus_per_task(const Environment& environment);

// Slurm gives each GPU a variable's entry. If this one lists others, or fewer, the user has set it.
std::optional<std::pair<std::string, std::string>> users_gpu_list(const Environment& environment);

// "2 tasks for 8 GPUs on n1: 6 GPUs will be idle". Nothing if the numbers match, or if there is no GPU.
std::optional<std::string> compare_with_gpus(int count, std::string_view noun, int gpus, std::string_view where);

// Says so if a step's tasks leave GPUs idle or share them. `job` is the step's own, or the one that it is in.
std::optional<std::string> describe_mismatch(const std::vector<Node>& nodes, const GpuRequest& request,
                                             const Allocation& job);

// Says so if the job holds more GPUs than `request` takes for so many tasks, which is what comes of whole nodes.
std::optional<std::string> describe_surplus(const GpuRequest& request, int tasks, const Allocation& job);

}  // namespace dlrun::slurm
