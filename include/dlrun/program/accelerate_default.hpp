// `accelerate launch` reads a default config file unasked, and a user who leaves it for us may not know that.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// A notice if the user has such a file, and the program seems to use Accelerate. It reads files, so it runs as the
// user.
std::optional<std::string> describe_ignored_accelerate_config(const std::vector<std::string>& command,
                                                              const Options& options, const Environment& environment);

}  // namespace dlrun
