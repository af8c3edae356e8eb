// An agent's way to its coordinator: waits for it to come up, and makes it prove the secret.
#pragma once

#include <functional>
#include <memory>
#include <random>
#include <string>

#include "dlrun/base/error.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/connection.hpp"

namespace dlrun {

// Throws out of the event loop when it is refused, meets a foreign server, or runs out of patience.
class Dialer {
 public:
  struct Handlers {
    std::function<void(std::shared_ptr<Connection>)> connected;
    std::function<void(const std::string& text)> waiting;
  };

  Dialer(EventLoop& loop, CoordinatorContact contact, Duration timeout, Handlers handlers);

 private:
  void dial();
  void dial_later();
  void hear(const Message& message);
  void reject(const Error& error);
  std::string endpoint() const;

  EventLoop& loop_;
  CoordinatorContact contact_;
  Handlers handlers_;
  Timer timer_;
  Clock::time_point started_ = Clock::now();
  Duration timeout_;
  Duration pause_{5};
  Duration next_notice_ = std::chrono::seconds(5);
  std::minstd_rand jitter_{std::random_device()()};
  std::size_t current_ = 0;  // Among the invitation's addresses.
  std::string last_error_;
  std::shared_ptr<Connection> connection_;
  std::string nonces_;
  bool greeted_ = false;
};

}  // namespace dlrun
