// slurmstepd's own messages go where the node's first task has its errors. With a file for each task, as from
// --output=%t.log, the line about a failed rank belongs in that rank's file.
#pragma once

#include <string_view>

#include "spank/node/node_state.hpp"

namespace dlrun::spank {

// In a task: records its standard error, if Slurm has opened a file for that.
void note_error_file(TaskRecord& record);

// In an unprivileged child of slurmstepd. False if it cannot be done.
bool append_to_error_file(const TaskRecord& record, std::string_view line);

}  // namespace dlrun::spank
