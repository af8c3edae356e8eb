// Reads the job's environment on a node. Runs only without privileges, in the survey and in each task.
#pragma once

#include <string_view>

#include "dlrun/base/environment.hpp"
#include "spank/api/spank.hpp"

namespace dlrun::spank {

// With the variables of a heterogeneous step, which are `received` as lines of NAME=VALUE.
Environment step_environment(spank_t spank, std::string_view received);

}  // namespace dlrun::spank
