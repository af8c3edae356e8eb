// Keeps what srun sent with a step, for the step's tasks. Runs as root in slurmstepd, so it only copies the user's
// text, and looks no further than a prefix.
#pragma once

#include <string>

#include "dlrun/base/environment.hpp"
#include "spank/api/spank.hpp"

namespace dlrun::spank {

// A heterogeneous step's variables come as the value of a flag: see submit/send_step.hpp.
void receive_flag_value(const char* value);
const std::string& received_variables();

bool step_was_sent(spank_t spank);

// Given --gpu-bind=none, Slurm 22.05 drops the variables that name a supervised step's GPUs after user_init.
void remember_step_gpus(spank_t spank);
const Environment& remembered_step_gpus();

}  // namespace dlrun::spank
