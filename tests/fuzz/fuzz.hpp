// What the fuzz targets share.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/file_descriptor.hpp"

namespace dlrun::fuzz {

// A target returns if its parser took the input, and throws an Error that is fit for a terminal if it did not.
// Anything else is a finding. Each has seeds/NAME.txt.
using Targets = std::map<std::string, void (*)(std::string_view input), std::less<>>;

Targets user_input_targets();
Targets peer_targets();
Targets node_targets();

// Ends the run with a finding.
void expect(bool holds, std::string_view what);
void expect_printable(std::string_view text);

// Arguments and variables cannot hold a null byte.
inline std::string_view as_c_string(std::string_view input) { return input.substr(0, input.find('\0')); }

// From lines of NAME=VALUE.
Environment to_variables(std::string_view input);

// Refuses ranges and repeats that are valid but so long that the run would be spent on them.
void refuse_long_lists(std::string_view input);

struct MemoryFile {
  explicit MemoryFile(std::string_view content);

  FileDescriptor descriptor;
  std::string path;
};

}  // namespace dlrun::fuzz
