#include "io/port_finder.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <random>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"

namespace dlrun {
namespace {

int random_offset(PortRange range) {
  std::random_device random;
  return std::uniform_int_distribution(0, range.size() - 1)(random);
}

}  // namespace

// An abstract socket's name belongs to the network namespace, as a port does, and goes when its holder dies.
FileDescriptor claim_name(const std::string& name) {
  FileDescriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

FileDescriptor find_datagram_socket(PortRange range) {
  const int offset = random_offset(range);
  for (int i = 0; i < range.size(); ++i) {
    if (FileDescriptor socket = open_datagram_socket(range.at((offset + i) % range.size()))) return socket;
  }
  return {};
}

FoundPort find_free_port(const Options& options) {
  const PortRange range = options.port_range;
  const int offset = random_offset(range);
  for (int i = 0; i < range.size(); ++i) {
    FoundPort found{.port = range.at((offset + i) % range.size())};
    found.claim = claim_name(fmt::format("dlrun-port-{}", found.port));
    if (found.claim) found.listener = listen_on(found.port);
    if (found.listener) return found;
  }
  throw failure("no port from {} to {} is free on {}; widen {}", range.first, range.last, local_host_name(),
                options.flag("port-range"));
}

}  // namespace dlrun
