// Tells Slurm of the --dl-* flags. Runs in srun, sbatch and salloc, and as root in slurmstepd.
#pragma once

#include "spank/api/spank.hpp"

namespace dlrun::spank {

void register_flags(spank_t spank);

}  // namespace dlrun::spank
