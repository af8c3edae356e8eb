#include "supervise/etcd/tcp_stream.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace dlrun {

TcpStream::TcpStream(const Endpoint& server, Clock::time_point deadline) {
  errno = 0;
  socket_ = connect_to(server.host, server.port, deadline);
  if (const int error = errno; !socket_) {
    throw StreamError(StreamError::Kind::kAway,
                      resolve(server.host).empty() ? "the name does not resolve" : std::strerror(error));
  }
  ::fcntl(socket(), F_SETFL, O_NONBLOCK);
  const int on = 1;  // Otherwise the first request would wait for the end of TLS's handshake to be acknowledged.
  ::setsockopt(socket(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

// An agent that was forked meanwhile has a copy of the socket, so closing ours would not end the connection.
TcpStream::~TcpStream() { ::shutdown(socket(), SHUT_RDWR); }

void TcpStream::write(std::string_view bytes, Clock::time_point deadline) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      wait_for(POLLOUT, deadline);
    } else {
      return;
    }
  }
}

std::size_t TcpStream::read(std::span<char> buffer, Clock::time_point deadline) {
  for (;;) {
    wait_for(POLLIN, deadline);
    const ssize_t count = ::recv(socket(), buffer.data(), buffer.size(), 0);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN) throw StreamError(StreamError::Kind::kClosed, std::strerror(errno));
  }
}

void TcpStream::wait_for(short poll_events, Clock::time_point deadline) const {
  if (!wait_until_ready(socket(), poll_events, deadline)) {
    throw StreamError(StreamError::Kind::kAway, "it gives no answer");
  }
}

}  // namespace dlrun
