#include "dlrun/base/kernel_files.hpp"

#include <dirent.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

std::string file_text(const std::string& path) { return std::string(trim(read_file(path).value_or(""))); }

std::string field(std::string_view text, std::string_view label) {
  for (const auto line : split(text, '\n')) {
    if (line.starts_with(label)) return std::string(trim(line.substr(label.size())));
  }
  return "";
}

bool has_word(const std::vector<std::string_view>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::vector<std::string> directory_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir(path.c_str()), ::closedir);
  while (const dirent* entry = directory ? ::readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::optional<ProcessStat> read_process_stat(pid_t pid) {
  const std::string text = file_text(fmt::format("/proc/{}/stat", pid));
  // The name may hold anything. After it come the state, the parent, the group and the session.
  const auto fields = split_words(std::string_view(text).substr(text.rfind(')') + 1));
  constexpr std::size_t kStartTime = 19;
  constexpr std::size_t kExitStatus = 49;
  if (fields.size() <= kStartTime) return std::nullopt;
  const bool has_ended = fields[0] == "Z" && fields.size() > kExitStatus;
  return ProcessStat{.is_stopped = fields[0] == "T" || fields[0] == "t",
                     .parent = parse_number(fields[1]).value_or(0),
                     .session = parse_number(fields[3]).value_or(0),
                     .is_traced = fields[0] == "t",
                     .start_time = std::string(fields[kStartTime]),
                     .wait_status = has_ended ? parse_number(fields[kExitStatus]) : std::nullopt};
}

std::map<pid_t, ProcessStat> read_all_processes() {
  std::map<pid_t, ProcessStat> processes;
  for (const std::string& name : directory_entries("/proc")) {
    const auto pid = parse_number(name);
    if (auto stat = pid ? read_process_stat(*pid) : std::nullopt) processes.emplace(*pid, *std::move(stat));
  }
  return processes;
}

std::string link_target(const std::string& path) {
  std::array<char, 4096> target{};
  return ::readlink(path.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

bool is_in_rootless_container() {
  const std::string map = file_text("/proc/self/uid_map");
  return !map.empty() && !is_among_words("4294967295", map);
}

// A line is ID:CONTROLLERS:PATH, with no controllers for v2.
std::optional<CgroupPath> own_cgroup(const std::string& root, std::string_view controller) {
  const std::string memberships = file_text(root + "/proc/self/cgroup");
  for (const auto line : split(memberships, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() >= 3 && has_word(split(parts[1], ','), controller)) {
      return CgroupPath{std::string(line.substr(parts[0].size() + parts[1].size() + 2)), /*is_v2=*/false};
    }
  }
  const std::string path = field(memberships, "0::");
  return path.empty() ? std::nullopt : std::optional(CgroupPath{path, /*is_v2=*/true});
}

}  // namespace dlrun
