// The real Dialer on simulated sockets, and a server that answers it. They stand in for dialer_socket.cpp and
// listener.cpp.
#pragma once

#include <memory>

#include "dlrun/base/release.hpp"
#include "supervise/protocol/dialer.hpp"
#include "supervise/protocol/secret.hpp"
#include "testbed.hpp"

namespace dlrun {

class SimulatedDialer final : private DialerEffects {
 public:
  SimulatedDialer(Testbed& testbed, const std::string& host, CoordinatorContact contact, Duration timeout)
      : testbed_(testbed), host_(host), dialer_(host, std::move(contact), *this) {
    tell([&] { dialer_.dial(timeout); });
  }

  // Its process has exited.
  void stop() {
    is_stopped_ = true;
    disconnect();
  }

  Network::Acceptor on_connected;
  std::function<void(const Error&)> on_error;
  Scheduler::Action on_refused = [] {};
  bool is_quiet = false;

 private:
  void tell(const Scheduler::Action& event) {
    if (is_stopped_) return;
    try {
      event();
      timer_.at(dialer_.deadline(), [this] { tell([this] { dialer_.on_deadline(); }); });
    } catch (const Error& error) {
      stop();
      on_error(error);
    }
  }

  void connect(const std::string& address, int port, Duration timeout) override {
    const std::string host = address == "localhost" ? host_ : address;
    const bool is_lost = !testbed_.network.can_reach(host_, host);
    testbed_.scheduler.after(is_lost ? timeout : testbed_.scheduler.delay(testbed_.timing.latency),
                             [this, host, port, is_lost] { tell([&] { end_connecting(host, port, is_lost); }); });
  }

  void end_connecting(const std::string& host, int port, bool is_lost) {
    Network& network = testbed_.network;
    if (is_lost || !network.can_reach(host_, host)) {
      dialer_.on_connect_failed("Connection timed out");
    } else if (!network.listeners.contains({host, port})) {
      dialer_.on_connect_failed("Connection refused");
      on_refused();
    } else {
      socket_ = &network.connect(host_, host, port, network.listeners.at({host, port}));
      socket_->on_message = [this](const Message& message) { tell([&] { dialer_.hear(message); }); };
      socket_->on_closed = [this](LinkEnd end, const std::string& reason) {
        tell([&] { dialer_.on_closed(end, reason); });
      };
      dialer_.on_connected();
    }
  }

  void disconnect() override {
    if (socket_ != nullptr) std::exchange(socket_, nullptr)->close();
  }

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  void say(const std::string& text) override {
    if (!is_quiet) testbed_.say(host_, text);
  }
  std::string make_nonce() override { return std::to_string(testbed_.pick(1 << 30)); }
  Duration random_below(Duration limit) override { return Duration(testbed_.pick(limit.count())); }
  bool resolves(const std::string& host) override { return !host.ends_with(".invalid"); }
  void send(const Message& message) override { socket_->send(message); }
  void hand_over() override { on_connected(*std::exchange(socket_, nullptr)); }

  Testbed& testbed_;
  std::string host_;
  SimulatedTimer timer_{testbed_.scheduler};
  SimulatedSocket* socket_ = nullptr;
  bool is_stopped_ = false;
  Dialer dialer_;
};

// Plays the coordinator's side of the handshake, and passes the socket on if the caller proves the secret.
inline void answer_handshake(Testbed& testbed, SimulatedSocket& socket, const std::string& secret,
                             const Network::Acceptor& admit) {
  const auto nonces = std::make_shared<std::string>(std::to_string(testbed.pick(1 << 30)));
  socket.send({.body = Greeting{*nonces, own_release()}});
  socket.on_message = [&socket, secret, admit, nonces](const Message& message) {
    if (const auto* greeting = std::get_if<Greeting>(&message.body)) {
      *nonces += greeting->nonce;
    } else if (is_proof(std::get<Proof>(message.body).mac, secret, Prover::kAgent, *nonces)) {
      socket.send({.body = Proof{make_proof(secret, Prover::kCoordinator, *nonces)}});
      admit(socket);
    } else {
      socket.send({.body = Finish{kExitUsage, {"the secrets differ"}}});
      socket.close();
    }
  };
}

}  // namespace dlrun
