// Binds a process to a placement's CPUs and memory.
#pragma once

#include <vector>

#include "dlrun/job/placement.hpp"

namespace dlrun {

// Binds the calling process. For a task or a forked child, just before exec. Throws if the kernel refuses.
void apply_placement(const Placement& placement);

// The call that apply_placement makes for memory, as data, for a rank that Python forks and that must make it itself:
// set_mempolicy's number, its mode, the size of the mask in bits, and the mask's words. No nodes give the default.
std::vector<unsigned long> memory_policy_call(const std::vector<int>& nodes);

}  // namespace dlrun
