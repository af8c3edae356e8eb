#include "dlrun/base/environment.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

Environment to_environment(const char* const* entries) {
  Environment environment;
  for (; entries != nullptr && *entries != nullptr; ++entries) {
    const std::string_view entry = *entries;
    const auto equals = entry.find('=');
    if (equals != std::string_view::npos) environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return environment;
}

std::optional<std::string> lookup(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

std::string require(const Environment& environment, std::string_view name) {
  auto value = lookup(environment, name);
  if (!value) throw failure("the variable {} is not set", name);
  return *std::move(value);
}

int require_number(const Environment& environment, std::string_view name) {
  const std::string text = require(environment, name);
  const auto number = parse_number(text);
  if (!number) throw failure("the variable {} holds {}, which is not a number", name, quote(text));
  return *number;
}

std::string expand_home(const std::string& path, const Environment& environment) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const auto home = lookup(environment, "HOME");
  if (!home) throw usage_error("{} starts from your home, but HOME is not set; give the whole path", quote(path));
  return *home + path.substr(1);
}

bool is_executable_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0;
}

bool is_on_path(const std::string& name, const Environment& environment) {
  const std::string path = lookup(environment, "PATH").value_or("/usr/bin:/bin");
  for (const auto directory : split(path, ':')) {
    if (is_executable_file(fmt::format("{}/{}", directory.empty() ? "." : directory, name))) return true;
  }
  return false;
}

std::string list_defaults(const Environment& defaults) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : defaults) entries.push_back(name + "=" + value);
  return join(entries, " ");
}

bool is_leftover(const Environment& environment, std::string_view name) {
  Environment both;
  for (const std::string_view each : {name, kDefaultsVariable}) {
    if (const auto found = environment.find(each); found != environment.end()) both.insert(*found);
  }
  return both.contains(name) && !without_leftovers(both).contains(name);
}

Environment without_leftovers(Environment environment) {
  const std::string listed = lookup(environment, kDefaultsVariable).value_or("");
  for (const auto entry : split_words(listed)) {
    const auto equals = entry.find('=');
    const auto found = environment.find(entry.substr(0, equals));
    if (found != environment.end() && found->second == entry.substr(equals + 1)) environment.erase(found);
  }
  environment.erase(std::string(kDefaultsVariable));
  return environment;
}

}  // namespace dlrun
