// A job's script that runs a line for several nodes once, without srun, would wait for nodes that nothing starts.
#pragma once

#include "dlrun/base/network.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

// A script may also run one node's line itself and start the others elsewhere. So this watches for some seconds, and
// throws only if there is neither a peer nor a process that could start one. `listener` is empty if we are to dial.
void refuse_if_srun_is_forgotten(const Launch& launch, const Endpoint& endpoint, const FileDescriptor& listener);

}  // namespace dlrun
