// Sends and receives messages over one socket without blocking, and notices when the link goes silent. One end is in
// the agent process, and the other in the coordinator's main process.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "io/event_loop.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/messages.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    std::function<void(Message)> message;
    // Called once, with a text that goes on from "the peer ", such as "closed the connection".
    std::function<void(LinkEnd end, const std::string& reason)> closed;
  };

  // Use std::make_shared. Dropping the last reference closes the socket, which a handler may do.
  Connection(EventLoop& loop, FileDescriptor socket);

  // Replaces any earlier handlers.
  void receive(Handlers handlers, std::size_t size_limit = kMaxMessageSize);

  // Queues what the socket does not take. A failure is reported through Handlers::closed.
  void send(const Message& message);
  bool has_unsent() const { return sent_ < outgoing_.size(); }

  // From now on, dropping the connection resets it. The peer takes an orderly close for our exit.
  void reset_on_close();

  // Numeric. Both are empty unless the other end is on another host.
  const std::string& peer_address() const { return peer_address_; }
  const std::string& own_address() const { return own_address_; }

 private:
  void read();
  void dispatch();
  void write();
  void watch_acknowledgements(Clock::time_point last_heard, unsigned segments);
  void close_after(int error);
  void close(LinkEnd end, const std::string& reason);

  Watch socket_;
  Timer silence_timer_;
  bool awaiting_acknowledgement_ = false;
  Handlers handlers_;
  std::size_t size_limit_ = 0;
  std::string incoming_;
  std::string outgoing_;
  std::size_t sent_ = 0;
  bool reading_ = false;
  bool closed_ = false;
  int write_error_ = 0;
  std::string peer_address_;
  std::string own_address_;
};

}  // namespace dlrun
