// Keeps an agent in touch with its coordinator across broken connections, and decides how long its ranks may run
// meanwhile; protocol/silence.hpp has the rules. It is also this agent's side as a witness for others. This state
// machine runs in the agent process. It does no I/O and reads no clock.
//
//   dialling -> greeting -> up -> pausing -> dialling ... -> ended
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervise/protocol/message_log.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

// A witness sends a ping back as it came, but marked as the answer.
struct Ping {
  int agent = 0;    // Who asks.
  int witness = 0;  // Its place in the asker's SilenceRule.
  std::int64_t sent_ms = 0;
  bool is_answer = false;
};

// The last three may call CoordinatorLink::send. No other call comes back.
class CoordinatorLinkEffects {
 public:
  virtual ~CoordinatorLinkEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void transmit(const Message& message) = 0;
  virtual void ping(const Endpoint& witness, const Ping& ping) = 0;

  // Dials the address that worked before, on this port or, given 0, on the same one. Answered by on_connected() or
  // on_dial_failed().
  virtual void dial_again(int port, Duration timeout) = 0;

  virtual void deliver(const Message& message) = 0;

  // The ranks must be killed. If an attempt is given, it is over for this node whether or not they have started.
  virtual void abandon(std::optional<int> attempt) = 0;

  // For good. The reason goes on from "it ".
  virtual void lose_coordinator(const std::string& reason) = 0;
};

class CoordinatorLink {
 public:
  CoordinatorLink(Hello hello, Duration join_timeout, CoordinatorLinkEffects& effects)
      : hello_(std::move(hello)), timeout_(join_timeout), effects_(effects) {}

  // At any time. It arrives once, and in order.
  void send(Message message);

  void on_connected();
  void on_message(const Message& message);
  void on_closed(LinkEnd end, const std::string& reason);
  void on_dial_failed();
  void on_dial_refused();
  void on_ping(const Ping& ping);

  std::optional<Clock::time_point> deadline() const;
  void on_deadline();

  bool has_joined() const { return hello_.is_resuming; }

 private:
  enum class Phase { kDialling, kGreeting, kUp, kPausing, kEnded };

  struct Break {
    Clock::time_point since;
    std::string reason;
    bool was_reset = false;
    bool has_abandoned = false;
    std::vector<Clock::time_point> answered;  // For each witness, when the last ping that it answered was sent.
    Clock::time_point next_ping;
  };

  void on_welcome(const Welcome& welcome);
  std::optional<Clock::time_point> ranks_may_run_until() const;
  void abandon_if_due();
  void end(const std::string& reason);

  Hello hello_;
  Duration timeout_;  // For a break: the join timeout at first, and then the coordinator's node-timeout.
  CoordinatorLinkEffects& effects_;
  Phase phase_ = Phase::kDialling;
  MessageLog log_;
  int port_ = 0;
  SilenceRule rule_;
  std::optional<Break> break_;
  Clock::time_point dial_at_;
  std::map<int, Clock::time_point> pinged_at_;  // By the other agents, for which this one is a witness.
};

}  // namespace dlrun
