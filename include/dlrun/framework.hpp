// A framework is two pure functions, one file in launcher/frameworks/ and one line in its table.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/environment.hpp"
#include "dlrun/job.hpp"

namespace dlrun {

struct Wiring {
  Environment identity;  // Says who the rank is, and always overwrites.
  Environment tuning;    // Yields to a value that the user set.
};

struct Framework {
  std::string_view name;
  Job (*layout)(Request request);  // Throws, with the fix, for a layout that the framework cannot use.
  Wiring (*environment)(const Job& job, const Rank& rank);
};

// The value of the framework option that leaves a launch alone.
inline constexpr std::string_view kFrameworkOff = "off";

// Throws a usage error that names `origin` and the frameworks there are.
const Framework& find_framework(std::string_view name, std::string_view origin = "the framework");

// "torch, generic"
std::string framework_names();

}  // namespace dlrun
