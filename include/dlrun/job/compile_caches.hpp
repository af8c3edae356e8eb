// The cache-dir option: a directory of the user's own on each node, for what GPU compilers would keep in the home.
#pragma once

#include <optional>
#include <string>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// The same in every job of this user. Empty without the option.
std::string cache_directory(const Options& options);

// Makes that directory. Returns a notice if it cannot, or if someone else could plant code there; the ranks must then
// do without it.
std::optional<std::string> prepare_cache_directory(const Options& options, const std::string& host);

// None for an empty directory name.
Environment cache_variables(const std::string& directory);

}  // namespace dlrun
