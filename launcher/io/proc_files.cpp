#include "io/proc_files.hpp"

#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

int count_oom_kills(const std::string& root) {
  const auto cgroup = own_cgroup(root, "memory");
  if (!cgroup) return 0;
  // A cgroup without the memory controller is counted in its parent's. In a container, ours is the top one.
  for (std::filesystem::path path(cgroup->path);; path = path.parent_path()) {
    const auto file = fmt::format("{}/sys/fs/cgroup{}{}/{}", root, cgroup->is_v2 ? "" : "/memory", path.string(),
                                  cgroup->is_v2 ? "memory.events" : "memory.oom_control");
    if (const auto kills = parse_number(field(file_text(file), "oom_kill "))) return *kills;
    if (!path.has_relative_path()) return 0;
  }
}

std::set<pid_t> stopped_processes_and_sessions() {
  std::set<pid_t> pids;
  for (const std::string& name : directory_entries("/proc")) {
    const auto pid = parse_number(name);
    const auto stat = pid ? read_process_stat(*pid) : std::nullopt;
    if (stat && stat->is_stopped) pids.insert({*pid, stat->session});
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
