// Connects the CoordinatorLink state machine to TCP connections, a UDP socket for pings, and a timer. Runs in the
// agent process.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "dlrun/job/ports.hpp"
#include "supervise/agent/coordinator_link.hpp"
#include "supervise/protocol/dialer_socket.hpp"

namespace dlrun {

// A socket, if the coordinator is in our own main process.
using CoordinatorPlace = std::variant<FileDescriptor, CoordinatorContact>;

class LinkSockets final : private CoordinatorLinkEffects {
 public:
  // The first three are those of CoordinatorLinkEffects.
  struct Handlers {
    std::function<void(const Message&)> deliver;
    std::function<void(std::optional<int> attempt)> abandon;
    std::function<void(const std::string& reason)> lose_coordinator;
    Callback connected;
    std::function<void(const std::string& text)> waiting;  // For the first connection.
  };

  // Begins to connect. If that fails, the error comes out of the event loop. With `witness_ports`, the agent takes one
  // of them to ping other agents and to answer them.
  LinkSockets(EventLoop& loop, CoordinatorPlace coordinator, Hello hello, Duration join_timeout,
              std::optional<PortRange> witness_ports, Handlers handlers);

  void send(Message message) { link_.send(std::move(message)); }
  bool has_connected() const { return has_connected_; }

 private:
  Hello completed(Hello hello, std::optional<PortRange> witness_ports);
  void dial(Duration timeout);
  void adopt(std::shared_ptr<Connection> connection);
  void read_pings();
  std::string sign(const Ping& ping) const;

  // Every event of the link goes through here, so that the timer always follows its deadline.
  void tell(const Callback& event);

  Clock::time_point now() const override { return Clock::now(); }
  void transmit(const Message& message) override {
    if (connection_) connection_->send(message);
  }
  void ping(const Endpoint& witness, const Ping& ping) override;
  void dial_again(int port, Duration timeout) override;
  void deliver(const Message& message) override { handlers_.deliver(message); }
  void abandon(std::optional<int> attempt) override { handlers_.abandon(attempt); }
  void lose_coordinator(const std::string& reason) override { handlers_.lose_coordinator(reason); }

  EventLoop& loop_;
  Handlers handlers_;
  CoordinatorContact contact_;
  Timer timer_;
  std::optional<Watch> pings_;
  std::optional<DialerSocket> dialer_;
  std::shared_ptr<Connection> connection_;
  bool has_connected_ = false;
  CoordinatorLink link_;
};

}  // namespace dlrun
