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
  event();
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
  connect_timer_.after(Duration(0), [this, host, port, timeout] { connect_now(host, port, timeout); });
}

void DialerSocket::connect_now(const std::string& host, int port, Duration timeout) {
  errno = 0;
  FileDescriptor socket = connect_to(host, port, Clock::now() + timeout);
  if (const int error = errno; !socket) {
    tell([&] { dialer_.on_connect_failed(std::strerror(error)); });
    return;
  }
  connection_ = std::make_shared<Connection>(loop_, std::move(socket), kAgentSilenceLimit);
  connection_->receive({[this](const Message& message) { tell([&] { dialer_.hear(message); }); },
                        [this](const std::string& reason) { tell([&] { dialer_.on_closed(reason); }); }},
                       kMaxHandshakeSize);
  tell([this] { dialer_.on_connected(); });
}

}  // namespace dlrun
