// Connects the Dialer state machine to a socket, a timer and randomness. Runs in the agent process.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <string>

#include "supervise/protocol/connection.hpp"
#include "supervise/protocol/dialer.hpp"

namespace dlrun {

// No handler may destroy it.
class DialerSocket final : private DialerEffects {
 public:
  struct Handlers {
    std::function<void(std::shared_ptr<Connection>)> connected;  // Must replace the connection's handlers.
    std::function<void(const std::string& text)> waiting;
    std::function<void(const Error& error)> failed;  // The Dialer has given up.
    Callback refused;                                // Nothing listens on the port. The Dialer goes on.
  };

  // Begins to dial.
  DialerSocket(EventLoop& loop, CoordinatorContact contact, Duration timeout, Handlers handlers);

 private:
  void connect_to_next(int last_error);
  void end_connecting();

  // Every call of the dialer goes through here, so that the timer always follows its deadline.
  void tell(const Callback& event);

  Clock::time_point now() const override { return Clock::now(); }
  void say(const std::string& text) override { handlers_.waiting(text); }
  std::string make_nonce() override;
  Duration random_below(Duration limit) override { return Duration(jitter_() % limit.count()); }
  bool resolves(const std::string& host) override;
  void connect(const std::string& host, int port, Duration timeout) override;
  void send(const Message& message) override { connection_->send(message); }
  void disconnect() override { connection_.reset(); }
  void hand_over() override { handlers_.connected(std::move(connection_)); }

  EventLoop& loop_;
  Handlers handlers_;
  Timer deadline_timer_;
  Timer connect_timer_;
  std::vector<IpAddress> untried_;  // Of the host that is being connected to.
  int port_ = 0;
  Duration connect_timeout_{};
  std::unique_ptr<Watch> connecting_;
  std::minstd_rand jitter_{std::random_device()()};
  std::shared_ptr<Connection> connection_;
  Dialer dialer_;
};

}  // namespace dlrun
