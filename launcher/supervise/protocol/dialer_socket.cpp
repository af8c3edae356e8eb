#include "supervise/protocol/dialer_socket.hpp"

#include <cerrno>
#include <cstring>

#include "dlrun/base/network.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

DialerSocket::DialerSocket(EventLoop& loop, CoordinatorContact contact, Duration timeout, Handlers handlers)
    : loop_(loop),
      handlers_(std::move(handlers)),
      deadline_timer_(loop),
      connect_timer_(loop),
      dialer_(local_host_name(), std::move(contact), *this) {
  tell([&] { dialer_.dial(timeout); });
}

void DialerSocket::tell(const Callback& event) {
  try {
    event();
  } catch (const Error& error) {
    deadline_timer_.cancel();
    handlers_.failed(error);
    return;
  }
  if (const auto deadline = dialer_.deadline()) {
    deadline_timer_.at(*deadline, [this] { tell([this] { dialer_.on_deadline(); }); });
  } else {
    deadline_timer_.cancel();
  }
}

std::string DialerSocket::make_nonce() { return random_hex(16); }

bool DialerSocket::resolves(const std::string& host) { return !resolve(host).empty(); }

// The dialer must not be called from inside its own call, so the answer comes from the event loop.
void DialerSocket::connect(const std::string& host, int port, Duration timeout) {
  untried_ = resolve(host);
  port_ = port;
  connect_timeout_ = timeout;
  connect_timer_.after(Duration(0), [this] { connect_to_next(EHOSTUNREACH); });
}

// Ranks may be running, so this must not block.
void DialerSocket::connect_to_next(int last_error) {
  connecting_.reset();
  while (!untried_.empty()) {
    FileDescriptor socket = start_connecting(untried_.front(), port_);
    last_error = errno;
    untried_.erase(untried_.begin());
    if (!socket) continue;
    connecting_ = std::make_unique<Watch>(loop_, std::move(socket));
    connecting_->when_writable([this] { end_connecting(); });
    connect_timer_.after(connect_timeout_, [this] { connect_to_next(ETIMEDOUT); });
    return;
  }
  tell([&] { dialer_.on_connect_failed(std::strerror(last_error)); });
  if (last_error == ECONNREFUSED) handlers_.refused();
}

void DialerSocket::end_connecting() {
  connect_timer_.cancel();
  if (const int error = connection_error(connecting_->fd()); error != 0) {
    connect_to_next(error);
    return;
  }
  connection_ = std::make_shared<Connection>(loop_, connecting_->release());
  connecting_.reset();
  connection_->receive(
      {[this](const Message& message) { tell([&] { dialer_.hear(message); }); },
       [this](LinkEnd end, const std::string& reason) { tell([&] { dialer_.on_closed(end, reason); }); }},
      kMaxHandshakeSize);
  tell([this] { dialer_.on_connected(); });
}

}  // namespace dlrun
