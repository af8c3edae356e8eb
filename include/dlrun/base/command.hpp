// Asking another program a question.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

// The command's stdout. Nothing if it cannot be run, fails, or takes over a minute. Its stderr is ours.
std::optional<std::string> output_of(std::vector<std::string> command);

struct StartedCommand {
  pid_t pid = 0;  // 0 if it could not be run.
  FileDescriptor output;
};

// With no input. `errors_too` sends its stderr to `output` as well.
StartedCommand start_command(std::vector<std::string> command, char* const* environment, bool errors_too,
                             int blocked_signal = 0);

// For execve and its kin: null-terminated, and pointing into `texts`.
std::vector<char*> to_pointers(std::vector<std::string>& texts);

}  // namespace dlrun
