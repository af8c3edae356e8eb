// Connects an agent to its coordinator. It tries each address until the coordinator is up, and then both sides prove
// that they know the job's secret. This state machine runs in the agent process. It does no I/O and reads no clock.
//
//   idle -> pausing -> connecting -> awaiting the greeting -> awaiting the proof -> idle
//              ^-----------+-----------------+------------------------+   on failure, with the next address
#pragma once

#include <optional>
#include <string>

#include "dlrun/base/error.hpp"
#include "dlrun/base/time.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/messages.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

// No call comes back into the dialer.
class DialerEffects {
 public:
  virtual ~DialerEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void say(const std::string& text) = 0;
  virtual std::string make_nonce() = 0;
  virtual Duration random_below(Duration limit) = 0;
  virtual bool resolves(const std::string& host) = 0;

  // Answered by on_connected() or on_connect_failed().
  virtual void connect(const std::string& host, int port, Duration timeout) = 0;
  virtual void send(const Message& message) = 0;
  virtual void disconnect() = 0;

  // The peer has proved the secret. The connection is the agent's now, and the dialer must hear no more of it.
  virtual void hand_over() = 0;
};

// Any call but dial() throws if the dialer is refused, meets a server that is no coordinator, or times out.
class Dialer {
 public:
  Dialer(std::string own_host, CoordinatorContact contact, DialerEffects& effects)
      : own_host_(std::move(own_host)), contact_(std::move(contact)), effects_(effects) {}

  // Begins with the first address. May be called again once a connection has been handed over, or a call has thrown.
  void dial(Duration timeout);

  void on_connected();
  void on_connect_failed(const std::string& error);
  void hear(const Message& message);
  void on_closed(LinkEnd end, const std::string& reason);  // The reason goes on from "the peer ".

  // Call on_deadline() at this time, unless another call comes first and changes it.
  std::optional<Clock::time_point> deadline() const { return deadline_; }
  void on_deadline();

 private:
  enum class Phase { kIdle, kPausing, kConnecting, kAwaitingGreeting, kAwaitingProof };

  void enter(Phase phase, std::optional<Duration> time_limit = std::nullopt);
  void try_next_address();
  void reject(const Error& error);
  std::string endpoint() const;

  std::string own_host_;
  CoordinatorContact contact_;
  DialerEffects& effects_;
  Phase phase_ = Phase::kIdle;
  std::optional<Clock::time_point> deadline_;
  Clock::time_point started_;
  Duration timeout_{};
  Duration pause_{};
  Duration next_notice_{};   // From the start.
  std::size_t current_ = 0;  // Among the contact's addresses.
  std::string last_error_;
  std::string nonces_;
};

}  // namespace dlrun
