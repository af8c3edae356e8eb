#include "io/proc_files.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <filesystem>
#include <functional>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "io/process_tree.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kEstablished = "01";
constexpr std::string_view kListening = "0A";

// As /proc/net/tcp writes them.
struct TcpSocket {
  std::string_view local_address;
  std::string_view state;
  std::string_view inode;
};

void for_each_tcp_socket(const std::function<void(const TcpSocket&)>& visit) {
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = read_file(path, 64 << 20).value_or("");
    for (const auto line : split(table, '\n')) {
      if (const auto fields = split_words(line); fields.size() > 9) visit({fields[1], fields[3], fields[9]});
    }
  }
}

}  // namespace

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

bool is_slurmstepd(pid_t pid) { return file_text(fmt::format("/proc/{}/comm", pid)) == "slurmstepd"; }

WriteProgress read_write_progress(pid_t pid) {
  const std::string process = fmt::format("/proc/{}/", pid);
  WriteProgress progress{.written = field(file_text(process + "io"), "wchar:")};
  for (const std::string& thread : directory_entries(process + "task")) {
    progress.waits_for_disk |= field(file_text(process + "task/" + thread + "/status"), "State:").starts_with('D');
  }
  for (const std::string& fd : directory_entries(process + "fd")) {
    const std::string path = process + "fd/" + fd;
    struct stat link {};
    struct statx target {};
    if (::lstat(path.c_str(), &link) != 0 || (link.st_mode & S_IWUSR) == 0) continue;  // Not open for writing.
    // Without asking a file server, which may be the very one that has stalled.
    if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE, &target) != 0) continue;
    if (!S_ISFIFO(target.stx_mode)) continue;
    const FileDescriptor same(::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    pollfd room{same.get(), POLLOUT, 0};
    progress.waits_for_reader |= same && ::poll(&room, 1, 0) == 0;
  }
  return progress;
}

bool has_connection(const std::set<pid_t>& pids) {
  std::set<std::string> files;
  for (const pid_t pid : pids) {
    for (const std::string& name : directory_entries(fmt::format("/proc/{}/fd", pid))) {
      if (const auto fd = parse_number(name)) files.insert(read_open_file(pid, *fd));
    }
  }
  bool found = false;
  for_each_tcp_socket([&](const TcpSocket& socket) {
    found |= socket.state == kEstablished && files.contains(fmt::format("socket:[{}]", socket.inode));
  });
  return found;
}

std::optional<int> count_connections(int port) {
  const std::string ending = fmt::format(":{:04X}", port);
  bool listens = false;
  int connections = 0;
  for_each_tcp_socket([&](const TcpSocket& socket) {
    if (!socket.local_address.ends_with(ending)) return;
    listens |= socket.state == kListening;
    connections += socket.state == kEstablished ? 1 : 0;
  });
  return listens ? std::optional(connections) : std::nullopt;
}

}  // namespace dlrun
