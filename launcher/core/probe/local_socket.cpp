#include "dlrun/probe/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>

#include "dlrun/base/text.hpp"

namespace dlrun {

// A line is: NUMBER REFERENCES PROTOCOL FLAGS TYPE STATE INODE PATH
std::map<std::string, std::string> list_local_sockets(const std::string& prefix) {
  constexpr std::string_view kListening = "00010000";
  const std::string table = read_file("/proc/net/unix", 64 << 20).value_or("");
  std::map<std::string, std::string> inodes;
  for (const auto line : split(table, '\n')) {
    const auto fields = split_words(line);
    if (fields.size() == 8 && fields[3] == kListening && fields[7].starts_with("@" + prefix))
      inodes.emplace(fields[7].substr(1), fields[6]);
  }
  return inodes;
}

// The table shows each NUL of a name as @.
FileDescriptor connect_locally(const std::string& name) {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  for (char& c : address.sun_path) c = c == '@' ? '\0' : c;
  const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + size;
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) return {};
  return socket;
}

std::optional<pid_t> own_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != ::geteuid()) return std::nullopt;
  return peer.pid;
}

}  // namespace dlrun
