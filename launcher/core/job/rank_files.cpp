#include "dlrun/job/rank_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kHeartbeatPattern = "dlrun-XXXXXX";

std::string temporary_directory(const Environment& environment) {
  return lookup(environment, "TMPDIR").value_or("/tmp");
}

void make_private_directory(const std::filesystem::path& directory) {
  std::error_code ignored;  // The next call will say what is wrong.
  std::filesystem::create_directories(directory.parent_path(), ignored);
  struct stat status {};
  if ((::mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) || ::lstat(directory.c_str(), &status) != 0) {
    throw system_failure("make " + quote(directory.string()));
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw failure("{} is not a directory that only you can write to", quote(directory.string()));
  }
  if (::access(directory.c_str(), W_OK) != 0) throw system_failure("write to " + quote(directory.string()));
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

std::string cache_directory(const Options& options) {
  if (options.cache_dir.empty()) return "";
  return (std::filesystem::path(options.cache_dir) / fmt::format("dlrun-cache-{}", ::geteuid())).lexically_normal();
}

std::optional<std::string> prepare_cache_directory(const Options& options, const std::string& host) {
  try {
    if (!options.cache_dir.empty()) make_private_directory(cache_directory(options));
    return std::nullopt;
  } catch (const Error& error) {
    return fmt::format("{} is off on {}: {}; the compilers use their usual caches", options.flag("cache-dir"), host,
                       error.what());
  }
}

std::string archive_path(const ProbeFiles& files) {
  return fmt::format("/proc/self/fd/{0}:/proc/{1}/fd/{0}", files.archive, files.holder);
}

std::vector<std::string> run_from_archive(std::string_view module, const ProbeFiles& files) {
  return {"-c", fmt::format("import sys; sys.path += sys.argv.pop(1).split(':'); import {0}; {0}.main()", module),
          archive_path(files)};
}

Environment cache_variables(const std::string& directory) {
  if (directory.empty()) return {};
  return {{"TRITON_CACHE_DIR", directory + "/triton"},
          {"TORCHINDUCTOR_CACHE_DIR", directory + "/inductor"},
          {"MIOPEN_CUSTOM_CACHE_DIR", directory + "/miopen"},
          {"MIOPEN_USER_DB_PATH", directory + "/miopen"}};
}

}  // namespace dlrun
