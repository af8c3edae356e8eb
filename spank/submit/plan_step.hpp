// srun, once the step exists and before its tasks start.
#pragma once

#include "spank/api/spank.hpp"

namespace dlrun::spank {

// Works out what all nodes must agree on, and puts it into the tasks' environment.
void plan_step(spank_t spank);

}  // namespace dlrun::spank
