// A variable that lists every rank grows with the job, and Linux limits its size.
#pragma once

#include "dlrun/framework.hpp"
#include "dlrun/job.hpp"

namespace dlrun {

// Throws once, before the start, what plan_rank would throw on every node. The nodes need addresses, but no ports yet.
void check_peer_lists(const Framework& framework, Request request);

}  // namespace dlrun
