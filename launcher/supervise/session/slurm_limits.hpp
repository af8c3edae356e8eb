// Warns where Slurm's own settings would end a job that dlrun was asked to keep alive. Runs in the main process.
#pragma once

#include "supervise/launch/launch.hpp"

namespace dlrun {

// Says so if KillWait cuts the grace short, or if the job may lack the --no-kill that outliving a node takes.
void warn_of_slurms_limits(const Launch& launch);

}  // namespace dlrun
