// Binds a process to a placement's CPUs and memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/placement.hpp"

namespace dlrun {

// Binds the calling process. For a task or a forked child, just before exec. Throws if the kernel refuses.
void apply_placement(const Placement& placement);

// A warning if the user's variables make OpenMP bind threads, which undoes the sharing out of a rank's cores.
std::optional<std::string> describe_thread_binding(const Environment& environment);

// The call that apply_placement makes for memory, as data, for a rank that Python forks and that must make it itself:
// set_mempolicy's number, its mode, the size of the mask in bits, and the mask's words. No nodes give the default.
std::vector<unsigned long> memory_policy_call(const std::vector<int>& nodes);

}  // namespace dlrun
