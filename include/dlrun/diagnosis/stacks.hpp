// What a Python stack says about a rank.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

// The main thread's, from what faulthandler prints.
Stack parse_stack_dump(std::string_view dump);

// The innermost frame that is the user's own code, or else the innermost. The stack must not be empty.
const StackFrame& own_frame(const Stack& stack);

// "train.py:52"
std::string name_place(const StackFrame& frame);

// "is at data.py:88 in load" or "waits in all_reduce at train.py:52", with the verb for one rank or for several.
std::string describe_stack(const Stack& stack, bool for_one = true);

// It is inside torch.distributed's calls that block until a peer does its part.
bool waits_for_peer(const Stack& stack);
bool sends_or_receives(const Stack& stack);
bool waits_for_loader(const Stack& stack);

// A loader's worker that has no batch to make.
bool is_idle_worker(const Stack& stack);

}  // namespace dlrun
