// The --dl-* flags of srun, sbatch and salloc, and how they pass from a job to its steps.
#pragma once

#include <string_view>

#include "dlrun/job/options.hpp"

namespace dlrun::spank {

// Keeps the value of a flag that the user typed. `index` is its row in the table of options.
void remember_typed_flag(int index, const char* value);

// Slurm reports flags inherited from sbatch or salloc as if they had been typed, though they rank below DLRUN_*
// variables. So they leave the environment while Slurm parses, and pass_on() puts them back.
void set_aside_inherited_flags();
void pass_on(const Settings& settings);

const Settings& typed_flags();
const Settings& inherited_flags();

}  // namespace dlrun::spank
