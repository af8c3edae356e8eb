// A task, after privileges are gone for good and before Slurm executes the user's program.
#pragma once

#include "dlrun/base/environment.hpp"
#include "spank/api/spank.hpp"
#include "spank/node/node_state.hpp"

namespace dlrun::spank {

// Sets those of `variables` that the task lacks.
void restore_variables(spank_t spank, const Environment& variables);

// Applies the rank's plan, or says why it cannot and ends the task.
void start_rank(spank_t spank, const NodeState& node);

}  // namespace dlrun::spank
