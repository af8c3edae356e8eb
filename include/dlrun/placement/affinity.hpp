// The call that apply_placement makes for memory, as data, for a rank that Python forks. Only it can make the call.
#pragma once

#include <vector>

namespace dlrun {

// set_mempolicy's number, its mode, the size of the mask in bits, and the mask's words. No nodes give the default.
std::vector<unsigned long> memory_policy_call(const std::vector<int>& nodes);

}  // namespace dlrun
