// Spots a command that starts ranks itself. Run once per rank, it would start the square of their number.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"

namespace dlrun {

// The launcher's name, such as "torchrun". Looks through wrappers (env, uv run, sh -c), but never at the arguments
// of the program itself.
std::optional<std::string> find_nested_launcher(const std::vector<std::string>& command);

// The same, looking also into containers, other wrappers and the scripts that the command names. It reads files, so it
// runs as the user. What it misses may yet meet kNestedLaunchVariable.
std::optional<std::string> find_hidden_launcher(const std::vector<std::string>& command);

// For srun: throws if the command would start ranks of its own in each of ours.
void refuse_nested_launcher(const std::vector<std::string>& command, bool job_has_framework = false);

// For one of so many nodes, which has several ranks: throws if find_hidden_launcher finds one.
void refuse_hidden_launcher(const std::vector<std::string>& command, const Options& options, int nodes);

}  // namespace dlrun
