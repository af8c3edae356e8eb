// Runs commands side by side with a deadline, and keeps what each said.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/file_descriptor.hpp"

namespace dlrun::doctor {

using Command = std::vector<std::string>;

struct Outcome {
  std::optional<int> exit_code;  // None if it was stopped at the deadline.
  std::string output;
  std::string errors;

  // The line of stderr that best says what went wrong or, for want of one, how it ended.
  std::string complaint() const;
};

std::vector<Outcome> run_commands(const std::vector<Command>& commands, const Environment& environment,
                                  Duration timeout);

Outcome run_command(const Command& command, const Environment& environment);

}  // namespace dlrun::doctor
