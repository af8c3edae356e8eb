// The paths of the files that a rank is told about.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"

namespace dlrun {

// For Rank::error_file, where a run has no log directory.
std::string temporary_error_file(const Environment& environment, std::string_view run_name, int rank);

// An agent's private directory, as a pattern for mkdtemp. It holds our sitecustomize, and the two files below.
std::string hook_directory_pattern(const Environment& environment);
bool is_hook_directory_name(std::string_view name);
std::string heartbeat_file(const std::string& hook_directory);
std::string stack_file(const std::string& hook_directory, int rank);

}  // namespace dlrun
