// Carries the step's variables from srun to the nodes.
//
// Ordinarily they travel in the environment. But srun reads that again for only one component of a heterogeneous
// step, so there they travel as the value of --dl-framework, which Slurm sends to every node.
#pragma once

#include "dlrun/base/environment.hpp"
#include "spank/api/spank.hpp"

namespace dlrun::spank {

void send_to_nodes(const Environment& variables, bool heterogeneous);

// These two run as root, and look no further than a prefix.
void receive_flag_value(const char* value);
bool step_was_sent(spank_t spank);

// The job's environment, with the step's variables. Not for root.
Environment step_environment(spank_t spank);

}  // namespace dlrun::spank
