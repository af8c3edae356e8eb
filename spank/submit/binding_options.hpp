// What the user asked of Slurm's own binding, which wins over ours. Only srun can tell: by the time a task starts,
// Slurm has turned the user's options and the site's defaults alike into a mask.
#pragma once

#include <string>

#include "dlrun/base/environment.hpp"
#include "dlrun/slurm/task_count.hpp"
#include "dlrun/slurm/user_binding.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {

// "verbose" alone only asks Slurm to print what it does.
bool chooses_binding(const slurm::GivenOption& option);

// Before we have set any option ourselves.
slurm::UserBinding read_user_binding(const SlurmParser& parser, const Environment& environment);

// After that: whether Slurm will keep each task from the other tasks' GPUs.
bool isolates_gpus(const SlurmParser& parser, const slurm::GpuRequest& gpus);

// What that costs, and the way out in this release of Slurm.
std::string describe_isolation(int release);

}  // namespace dlrun::spank
