// A task, after privileges are gone for good and before Slurm executes the user's program.
#pragma once

#include "spank/api/spank.hpp"

namespace dlrun::spank {

// Applies the rank's plan, or says why it cannot and ends the task.
void start_rank(spank_t spank);

}  // namespace dlrun::spank
