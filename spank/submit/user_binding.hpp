// What the user asked of Slurm's own binding, which wins over ours. Only srun can tell: by the time a task starts,
// Slurm has turned every wish and every default alike into a mask.
#pragma once

#include <string>

#include "dlrun/base/environment.hpp"
#include "dlrun/slurm/task_count.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {

struct UserBinding {
  bool cpus = false;
  bool memory = false;
  bool gpus = false;
  int threads_per_core = 0;  // The most that a rank may use. 0 for all.

  // A wish in one component of a heterogeneous step holds for them all.
  void add(const UserBinding& other);

  Environment to_variables() const;
  static UserBinding from_variables(const Environment& environment);
};

// Before we have set any option ourselves.
UserBinding read_user_binding(const SlurmParser& parser, const Environment& environment);

// After that: whether Slurm will keep each task from the other tasks' GPUs.
bool isolates_gpus(const SlurmParser& parser, const slurm::GpuRequest& gpus);

// What that costs, and the way out in this release of Slurm.
std::string describe_isolation(int release);

}  // namespace dlrun::spank
