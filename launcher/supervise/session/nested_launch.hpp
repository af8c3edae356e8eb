// dlrun inside a rank. One rank of a node may start a run of its own, but a wrapper that starts one in each is a
// mistake.
#pragma once

#include "dlrun/base/file_descriptor.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

// Throws if another rank of the node is running dlrun too, and either of the two is guarded. Keep the result open.
FileDescriptor claim_nested_launch(const Launch& launch);

}  // namespace dlrun
