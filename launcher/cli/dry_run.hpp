// --dry-run: the plan that a run would apply, as far as this machine can know it.
#pragma once

#include <string>

#include "supervise/launch/launch.hpp"

namespace dlrun {

// The text for stdout. Notices go to stderr.
std::string describe_plan(const Launch& launch, const Cluster& cluster);

}  // namespace dlrun
