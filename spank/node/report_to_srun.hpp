// Tells srun of a plain run's exits. This runs in an unprivileged child of slurmstepd, which has kept the journal.
#pragma once

#include "spank/node/node_state.hpp"

namespace dlrun::spank {

// `ended` is the task that slurmstepd has just reaped. False if srun could not be reached.
bool report_to_srun(const NodeState& node, const TaskRecord& ended);

}  // namespace dlrun::spank
