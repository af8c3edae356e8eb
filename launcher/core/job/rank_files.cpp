#include "dlrun/job/rank_files.hpp"

#include <fmt/format.h>

#include <filesystem>

namespace dlrun {
namespace {

constexpr std::string_view kHeartbeatPattern = "dlrun-XXXXXX";

std::string temporary_directory(const Environment& environment) {
  return lookup(environment, "TMPDIR").value_or("/tmp");
}

}  // namespace

std::string temporary_error_file(const Environment& environment, std::string_view run_name, int rank) {
  return fmt::format("{}/dlrun-{}-rank{}-error.json", temporary_directory(environment), run_name, rank);
}

std::string heartbeat_directory_pattern(const Environment& environment) {
  return (std::filesystem::absolute(temporary_directory(environment)) / kHeartbeatPattern).lexically_normal();
}

bool is_heartbeat_directory_name(std::string_view name) {
  return name.size() == kHeartbeatPattern.size() &&
         name.starts_with(kHeartbeatPattern.substr(0, kHeartbeatPattern.find('X')));
}

std::string heartbeat_file(const std::string& heartbeat_directory) { return heartbeat_directory + "/heartbeat"; }

}  // namespace dlrun
