// An environment as a value, so that planning never reads the process's own.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace dlrun {

using Environment = std::map<std::string, std::string, std::less<>>;

// From a null-terminated array of "NAME=VALUE", such as environ.
Environment to_environment(const char* const* entries);

// The value, unless the variable is unset or empty.
std::optional<std::string> lookup(const Environment& environment, std::string_view name);

// For variables that a scheduler must have set: both throw, naming the variable.
std::string require(const Environment& environment, std::string_view name);
int require_number(const Environment& environment, std::string_view name);

// "~/x" below HOME. A shell leaves the tilde alone in --flag=~/x, and so does sbatch in an #SBATCH line.
std::string expand_home(const std::string& path, const Environment& environment);

// Whether a program of this name would be found through the environment's PATH.
bool is_on_path(const std::string& name, const Environment& environment);
bool is_executable_file(const std::string& path);

// A rank may start a launch of its own, which must tell our choices from the user's. So we list in this variable
// what we set where a user's value would have been kept.
inline constexpr std::string_view kDefaultsVariable = "DL_DEFAULTS";
std::string list_defaults(const Environment& defaults);

// Whether the variable is listed, and still holds our value.
bool is_leftover(const Environment& environment, std::string_view name);

// The environment as the user made it: without such variables.
Environment without_leftovers(Environment environment);

}  // namespace dlrun
