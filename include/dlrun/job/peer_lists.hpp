// A variable that lists every rank grows with the job, and Linux limits its size.
#pragma once

#include "dlrun/job/framework.hpp"
#include "dlrun/job/job.hpp"

namespace dlrun {

// Throws for a variable past the kernel's limit, with which exec would fail with "Argument list too long".
void check_sizes(const Environment& variables, const Job& job);

// Throws once, before the start, what would be thrown on every node. The nodes need addresses, but no ports yet.
void check_peer_lists(const Framework& framework, Request request);

}  // namespace dlrun
