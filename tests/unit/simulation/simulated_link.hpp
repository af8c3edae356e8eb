// The real CoordinatorLink on simulated sockets. It stands in for link_sockets.cpp.
#pragma once

#include <deque>

#include "simulated_dialer.hpp"
#include "supervise/agent/coordinator_link.hpp"

namespace dlrun {

class SimulatedLink final : private CoordinatorLinkEffects {
 public:
  SimulatedLink(Testbed& testbed, const Hello& hello)
      : testbed_(testbed), host_(hello.host), link_(completed(hello), std::chrono::minutes(10), *this) {}

  const std::string& server() const { return socket_->server; }
  bool has_connected() const { return socket_ != nullptr; }
  void send(const Message& message) { link_.send(message); }

  void adopt(SimulatedSocket& socket) {
    socket_ = &socket;
    socket.on_message = [this](const Message& message) { tell([&] { link_.on_message(message); }); };
    socket.on_closed = [this](LinkEnd end, const std::string& reason) { tell([&] { link_.on_closed(end, reason); }); };
    tell([this] { link_.on_connected(); });
  }

  // Its process is exiting, or has lost power.
  void stop() {
    is_stopped_ = true;
    if (!dialers_.empty()) dialers_.back().stop();
  }

  void close(bool is_orderly = true) {
    if (socket_ != nullptr) socket_->close(is_orderly);
  }

  std::function<void(const Message&)> on_message;
  std::function<void(std::optional<int> attempt)> on_abandon;
  std::function<void(const std::string& reason)> on_lost;
  bool forgets_pings = false;  // A fault: as a witness it answers, but tells the coordinator that it has heard nothing.

 private:
  Hello completed(Hello hello) {
    hello.witness_port = ++testbed_.last_port;
    hello.token = std::to_string(hello.witness_port);
    testbed_.witnesses[hello.witness_port] = this;
    return hello;
  }

  void tell(const Scheduler::Action& event) {
    if (is_stopped_) return;
    event();
    timer_.at(link_.deadline(), [this] { tell([this] { link_.on_deadline(); }); });
  }

  void ping(const Endpoint& witness, const Ping& ping) override {
    testbed_.network.send_datagram(
        host_, witness.host, [this, other = testbed_.witnesses.at(witness.port), ping] { other->answer(*this, ping); });
  }

  void answer(SimulatedLink& asker, Ping ping) {
    if (is_stopped_) return;
    if (!forgets_pings) tell([&] { link_.on_ping(ping); });
    ping.is_answer = true;
    testbed_.network.send_datagram(host_, asker.host_,
                                   [&asker, ping] { asker.tell([&] { asker.link_.on_ping(ping); }); });
  }

  void dial_again(int /*port*/, Duration timeout) override {
    if (!dialers_.empty()) dialers_.back().stop();
    const Endpoint coordinator = parse_endpoint(server(), 0);
    SimulatedDialer& dialer = dialers_.emplace_back(
        testbed_, host_, CoordinatorContact{{coordinator.host}, coordinator.port, Testbed::kSecret}, timeout);
    dialer.is_quiet = true;
    dialer.on_connected = [this](SimulatedSocket& socket) { adopt(socket); };
    dialer.on_error = [this](const Error& /*error*/) { tell([this] { link_.on_dial_failed(); }); };
    dialer.on_refused = [this] { tell([this] { link_.on_dial_refused(); }); };
  }

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  void transmit(const Message& message) override { socket_->send(message); }
  void deliver(const Message& message) override { on_message(message); }
  void abandon(std::optional<int> attempt) override { on_abandon(attempt); }
  void lose_coordinator(const std::string& reason) override { on_lost(reason); }

  Testbed& testbed_;
  std::string host_;
  SimulatedTimer timer_{testbed_.scheduler};
  SimulatedSocket* socket_ = nullptr;
  std::deque<SimulatedDialer> dialers_;  // Earlier ones stay, because queued events may still refer to them.
  bool is_stopped_ = false;
  CoordinatorLink link_;
};

}  // namespace dlrun
