// Asking another program a question.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dlrun {

// The command's stdout. Nothing if it cannot be run, fails, or takes over a minute. Its stderr is ours.
std::optional<std::string> output_of(std::vector<std::string> command);

// For execve and its kin: null-terminated, and pointing into `texts`.
std::vector<char*> to_pointers(std::vector<std::string>& texts);

}  // namespace dlrun
