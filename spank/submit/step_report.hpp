// The one report of a plain run. A thread in srun sleeps until a node tells it of an exit. If that leaves the cause
// open, it asks the other nodes before it lets the step be stopped.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/probe/step_evidence.hpp"

namespace dlrun::spank {

// Gives the value for Step::report_to, which is empty on failure.
std::string begin_step_report(std::vector<JobNodes> jobs, std::string run, int world_size, FileDescriptor listener);

// As srun exits: ends the thread, and prints what it has found.
void finish_step_report();

}  // namespace dlrun::spank
