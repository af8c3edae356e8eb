#include "supervise/protocol/connection.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "supervise/protocol/frames.hpp"

namespace dlrun {
namespace {

void notice_silence(int socket) {
  const auto set = [&](int level, int name, int value) { ::setsockopt(socket, level, name, &value, sizeof value); };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 1);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(IPPROTO_TCP, TCP_KEEPCNT, static_cast<int>(kSilenceLimit.count()) - 1);
}

tcp_info tcp_state(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

}  // namespace

Connection::Connection(EventLoop& loop, FileDescriptor socket)
    : socket_(loop, std::move(socket)), silence_timer_(loop) {
  const int on = 1;
  ::setsockopt(socket_.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const auto ends = socket_ends(socket_.fd());
  if (!ends || ends->peer.is_loopback() || ends->peer == ends->own) return;
  peer_address_ = ends->peer.text();
  own_address_ = ends->own.text();
  notice_silence(socket_.fd());
}

void Connection::receive(Handlers handlers, std::size_t size_limit) {
  handlers_ = std::move(handlers);
  size_limit_ = size_limit;
  if (!std::exchange(reading_, true)) socket_.when_readable([this] { read(); });
}

void Connection::read() {
  if (closed_) return;
  const auto self = shared_from_this();
  std::array<char, 1 << 16> chunk;
  const ssize_t count = ::recv(socket_.fd(), chunk.data(), chunk.size(), 0);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
    close_after(count == 0 ? write_error_ : errno);
    return;
  }
  if (count > 0) incoming_.append(chunk.data(), static_cast<std::size_t>(count));
  dispatch();
  if (!closed_) socket_.when_readable([this] { read(); });
}

void Connection::dispatch() {
  std::string_view rest = incoming_;
  // read() holds one reference. With no other, a handler has dropped the connection.
  while (!closed_ && weak_from_this().use_count() > 1) {
    std::optional<Message> message;
    try {
      message = decode_message(rest, size_limit_);
    } catch (const Error& error) {
      close(LinkEnd::kClosed, error.what());
    }
    if (!message) break;
    const auto handler = handlers_.message;  // A copy, since the handler may replace itself.
    handler(*std::move(message));
  }
  incoming_.erase(0, incoming_.size() - rest.size());
}

void Connection::send(const Message& message) {
  if (closed_ || write_error_ != 0) return;
  const bool was_waiting = has_unsent();
  outgoing_ += encode_message(message);
  if (!was_waiting) write();
  if (peer_address_.empty() || awaiting_acknowledgement_) return;
  const tcp_info info = tcp_state(socket_.fd());
  const Duration silence(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  watch_acknowledgements(Clock::now() - silence, info.tcpi_segs_in);
}

// The kernel sends no probes while data waits, and its own time limit for data would also end a link whose reader is
// only slow. Any segment, such as the other end's probe, shows that the link lives.
void Connection::watch_acknowledgements(Clock::time_point last_heard, unsigned segments) {
  awaiting_acknowledgement_ = true;
  silence_timer_.after(Duration(250), [this, last_heard, segments] {
    const auto self = shared_from_this();
    awaiting_acknowledgement_ = false;
    const tcp_info info = tcp_state(socket_.fd());
    if (closed_ || (info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0 && !has_unsent())) return;
    if (info.tcpi_segs_in != segments) {
      watch_acknowledgements(Clock::now(), info.tcpi_segs_in);
    } else if (Clock::now() - last_heard < kSilenceLimit) {
      watch_acknowledgements(last_heard, segments);
    } else {
      reset_on_close();
      close_after(ETIMEDOUT);
    }
  });
}

void Connection::write() {
  while (has_unsent() && write_error_ == 0) {
    const ssize_t count = ::send(socket_.fd(), outgoing_.data() + sent_, outgoing_.size() - sent_, MSG_NOSIGNAL);
    if (count >= 0) {
      sent_ += static_cast<std::size_t>(count);
    } else if (errno == EAGAIN) {
      if (sent_ > outgoing_.size() / 2) outgoing_.erase(0, std::exchange(sent_, 0));
      socket_.when_writable([this] { write(); });
      return;
    } else if (errno != EINTR) {
      write_error_ = errno;  // read() reports the failure, after the peer's last messages.
    }
  }
  outgoing_.clear();
  sent_ = 0;
}

void Connection::reset_on_close() {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket_.fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

// Within one host, nothing but the peer's exit ends a connection. EPIPE comes only after the peer's orderly close.
void Connection::close_after(int error) {
  if (error == 0 || error == EPIPE || peer_address_.empty()) {
    close(LinkEnd::kClosed, "closed the connection");
  } else if (error == ECONNRESET) {
    close(LinkEnd::kReset, "closed the connection");
  } else {
    close(LinkEnd::kSilent, fmt::format("stopped answering ({})", std::strerror(error)));
  }
}

void Connection::close(LinkEnd end, const std::string& reason) {
  closed_ = true;
  const auto handler = handlers_.closed;
  handler(end, reason);
}

}  // namespace dlrun
