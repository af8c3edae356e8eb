#include "io/local_listener.hpp"

#include <sys/socket.h>

#include "dlrun/probe/local_socket.hpp"
#include "io/port_finder.hpp"

namespace dlrun {

LocalListener::LocalListener(EventLoop& loop, std::string name, Handler handler)
    : name_(std::move(name)), handler_(std::move(handler)), pause_(loop) {
  FileDescriptor socket = claim_name(name_);
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) return;
  listener_.emplace(loop, std::move(socket)).when_readable([this] { accept(); });
}

void LocalListener::accept() {
  FileDescriptor socket(::accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  const auto peer = socket ? own_peer(socket.get()) : std::nullopt;
  // The pause keeps a flood of strangers, or a want of descriptors, from taking the process's time.
  pause_.after(Duration(peer ? 0 : 10), [this] { listener_->when_readable([this] { accept(); }); });
  if (peer) handler_(std::move(socket), *peer);
}

}  // namespace dlrun
