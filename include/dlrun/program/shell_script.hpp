// Reads enough of a shell script to tell which commands it is sure to run.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// The words of each simple command outside any condition, loop or function, without their quotes and unexpanded. The
// list ends where the script may end early, or has a here-document.
std::vector<std::vector<std::string>> unconditional_commands(std::string_view script);

// Empty unless it is a regular file: reading a pipe would take its text away from the program.
std::string read_script(const std::string& path);

}  // namespace dlrun
