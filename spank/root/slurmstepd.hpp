// slurmstepd itself. This runs as root, so it interprets nothing that the user wrote.
#pragma once

#include "spank/api/spank.hpp"
#include "spank/node/node_state.hpp"

namespace dlrun::spank {

// Null unless srun has planned this step.
const NodeState* node_state();

void prepare_node(spank_t spank);

// Names the node's first rank to fail.
void report_task_exit(spank_t spank);

}  // namespace dlrun::spank
