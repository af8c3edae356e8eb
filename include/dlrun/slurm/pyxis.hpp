// NVIDIA's pyxis starts a step's tasks in an enroot container. It acts just before a task starts, as we do, and may
// come before us or after. It puts the image's variables over the task's, with those that enroot's hooks have added.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"

namespace dlrun::slurm {

// In srun, once it has parsed its options.
bool uses_pyxis(const Environment& environment);

// The value of --container-NAME as the nodes will get it, or empty.
std::string pyxis_option(const Environment& environment, std::string_view name);

// Who a rank is and where its master is, as far as images and hooks set it.
inline constexpr const char* kKeptFromImage =
    "MASTER_ADDR,MASTER_PORT,WORLD_SIZE,RANK,LOCAL_RANK,LOCAL_WORLD_SIZE,NODE_RANK";

// Set, perhaps empty, where srun hands a step with a container over: the user's own --container-mounts.
inline constexpr const char* kUsersMounts = "SLURM_DL_CONTAINER_MOUNTS";

// Without a RANK and WORLD_SIZE that only repeat Slurm's numbers for this task, as a hook's or a wrapper's do, and
// without the master that enroot's hook has made up. They would pass for the wish that each task be one rank.
Environment without_repeated_variables(Environment environment);

}  // namespace dlrun::slurm
