// Finds a framework by its name.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/job/framework.hpp"

namespace dlrun {

// Throws a usage error that names `origin` and the frameworks there are.
const Framework& find_framework(std::string_view name, std::string_view origin = "the framework");

// "torch, generic"
std::string framework_names();

// Throws a usage error for an option that the chosen framework does not take.
FrameworkNeeds framework_needs(const Options& options);

// Whether a run needs our Python modules on its nodes.
bool needs_archive(const Options& options);

}  // namespace dlrun
