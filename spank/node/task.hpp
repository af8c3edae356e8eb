// A task, after privileges are gone for good and before Slurm executes the user's program.
#pragma once

#include "dlrun/base/environment.hpp"
#include "spank/api/spank.hpp"
#include "spank/node/node_state.hpp"

namespace dlrun::spank {

// After a hand-over, ends a task that has nothing to do, and gives any other those of `gpu_variables` that it lacks.
void prepare_agent(spank_t spank, const Environment& gpu_variables);

// Applies the rank's plan, or says why it cannot and ends the task.
void start_rank(spank_t spank, const NodeState& node);

// In a task of a step that only collects evidence: answers for this node, and exits.
void answer_if_asked(spank_t spank);

}  // namespace dlrun::spank
