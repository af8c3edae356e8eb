// Carries the step's variables from srun to the nodes.
//
// Ordinarily they travel in the environment. But srun reads that again for only one component of a heterogeneous
// step, so there they travel as the value of --dl-framework, which Slurm sends to every node.
#pragma once

#include "dlrun/base/environment.hpp"

namespace dlrun::spank {

void send_to_nodes(const Environment& variables, bool heterogeneous);

}  // namespace dlrun::spank
