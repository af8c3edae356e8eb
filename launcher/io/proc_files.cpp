#include "io/proc_files.hpp"

#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

std::optional<int> read_oom_kills(const std::string& path) {
  const std::string text = read_file(path).value_or("");
  for (const auto line : split(text, '\n')) {
    if (line.starts_with("oom_kill ")) return parse_number(line.substr(line.find(' ') + 1));
  }
  return std::nullopt;
}

}  // namespace

int count_oom_kills(const std::string& root) {
  const std::string memberships = read_file(root + "/proc/self/cgroup").value_or("");
  for (const auto line : split(memberships, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const bool is_v2 = fields[1].empty();
    // A cgroup without the memory controller is counted in its parent's. In a container, ours is the top one.
    for (std::filesystem::path path(line.substr(fields[0].size() + fields[1].size() + 2));; path = path.parent_path()) {
      const auto file = fmt::format("{}/sys/fs/cgroup{}{}/{}", root, is_v2 ? "" : "/memory", path.string(),
                                    is_v2 ? "memory.events" : "memory.oom_control");
      if (const auto kills = read_oom_kills(file)) return *kills;
      if (!path.has_relative_path()) break;
    }
  }
  return 0;
}

std::set<pid_t> stopped_processes_and_sessions() {
  std::set<pid_t> pids;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto pid = parse_number(entry.path().filename().string());
    const std::string status = pid ? read_file(entry.path() / "stat").value_or("") : "";
    // After the name: the state, the parent, the group and the session.
    const auto fields = split_words(std::string_view(status).substr(status.rfind(')') + 1));
    if (fields.size() > 3 && (fields[0] == "T" || fields[0] == "t"))
      pids.insert({*pid, parse_number(fields[3]).value_or(0)});
  }
  return pids;
}

std::optional<int> count_connections(int port) {
  constexpr std::string_view kEstablished = "01";
  constexpr std::string_view kListening = "0A";
  const std::string ending = fmt::format(":{:04X}", port);
  bool listens = false;
  int connections = 0;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = read_file(path, 64 << 20).value_or("");
    for (const auto line : split(table, '\n')) {
      const auto fields = split_words(line);
      if (fields.size() < 4 || !fields[1].ends_with(ending)) continue;
      listens |= fields[3] == kListening;
      connections += fields[3] == kEstablished ? 1 : 0;
    }
  }
  return listens ? std::optional(connections) : std::nullopt;
}

}  // namespace dlrun
