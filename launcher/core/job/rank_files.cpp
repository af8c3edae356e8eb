#include "dlrun/job/rank_files.hpp"

#include <fmt/format.h>

#include <filesystem>

namespace dlrun {
namespace {

constexpr std::string_view kHookPattern = "dlrun-XXXXXX";

std::string temporary_directory(const Environment& environment) {
  return lookup(environment, "TMPDIR").value_or("/tmp");
}

}  // namespace

std::string temporary_error_file(const Environment& environment, std::string_view run_name, int rank) {
  return fmt::format("{}/dlrun-{}-rank{}-error.json", temporary_directory(environment), run_name, rank);
}

std::string hook_directory_pattern(const Environment& environment) {
  return (std::filesystem::absolute(temporary_directory(environment)) / kHookPattern).lexically_normal();
}

bool is_hook_directory_name(std::string_view name) {
  return name.size() == kHookPattern.size() && name.starts_with(kHookPattern.substr(0, kHookPattern.find('X')));
}

std::string heartbeat_file(const std::string& hook_directory) { return hook_directory + "/heartbeat"; }

std::string stack_file(const std::string& hook_directory, int rank) {
  return fmt::format("{}/stack-{}", hook_directory, rank);
}

}  // namespace dlrun
