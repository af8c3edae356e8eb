// srun looks at the user's command before anything is allocated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {

// Throws if the command cannot become ranks. Returns a launcher that it hides, which is fine with one rank on each
// node.
std::optional<std::string> review_program(const std::vector<std::string>& program,
                                          const std::optional<SlurmParser>& parser, const Environment& environment);

}  // namespace dlrun::spank
