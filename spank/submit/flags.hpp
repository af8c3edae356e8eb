// The --dl-* flags of srun, sbatch and salloc, and how they pass from a job to its steps.
#pragma once

#include <string_view>

#include "dlrun/job/options.hpp"
#include "spank/api/spank.hpp"

namespace dlrun::spank {

inline constexpr const char* kFlagPrefix = "--dl-";

void register_flags(spank_t spank);

// Slurm reports flags inherited from sbatch or salloc as if they had been typed, though they rank below DLRUN_*
// variables. So they leave the environment while Slurm parses, and pass_on() puts them back.
void set_aside_inherited_flags();
void pass_on(const Settings& settings);

const Settings& typed_flags();
const Settings& inherited_flags();

}  // namespace dlrun::spank
