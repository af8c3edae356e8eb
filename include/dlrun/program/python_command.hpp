// Finds the Python in a command, with whatever must stand before it, such as `uv run` or a container's command.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// python, python3, python3.13t; but not python_train.py.
bool names_python(std::string_view word);

struct PythonCommand {
  std::vector<std::string> python;   // Starts the program's Python, when Python's own arguments are added.
  std::vector<std::string> program;  // Starts the program from inside that Python's wrappers.
};

// Nothing if the command does not show its Python, as a shell script does not.
std::optional<PythonCommand> find_python(const std::vector<std::string>& command);

// The same, but such a command is taken to use `usual_python`.
PythonCommand find_python_or(const std::vector<std::string>& command, const std::string& usual_python);

}  // namespace dlrun
