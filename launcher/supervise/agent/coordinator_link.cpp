#include "supervise/agent/coordinator_link.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// After a connection that came to nothing.
constexpr Duration kPauseBeforeDialling{100};

}  // namespace

void CoordinatorLink::send(Message message) {
  if (phase_ == Phase::kEnded) return;
  const Message& kept = log_.keep(std::move(message));
  if (phase_ == Phase::kUp) effects_.transmit(kept);
}

void CoordinatorLink::on_connected() {
  if (phase_ == Phase::kEnded) return;
  phase_ = Phase::kGreeting;
  effects_.transmit(log_.uncounted(hello_));
}

void CoordinatorLink::on_message(const Message& message) {
  const auto* welcome = std::get_if<Welcome>(&message.body);
  if (phase_ == Phase::kGreeting && welcome != nullptr) {
    log_.note_received(message);
    on_welcome(*welcome);
  } else if (phase_ == Phase::kGreeting && std::holds_alternative<Finish>(message.body)) {
    effects_.deliver(message);  // Another coordinator has the port now.
  }
  if (phase_ != Phase::kUp || welcome != nullptr) return;
  if (log_.note_received(message)) effects_.transmit(log_.uncounted(Ack()));
  if (const auto* rule = std::get_if<SilenceRule>(&message.body)) {
    rule_ = *rule;
    send({message.attempt, SilenceRule{.serial = rule_.serial}});
  } else if (const auto* asked = std::get_if<AskWitness>(&message.body)) {
    const auto pinged = pinged_at_.find(asked->agent);
    const bool was_heard = pinged != pinged_at_.end() && effects_.now() - pinged->second < kUnheardFor;
    send({message.attempt, Testimony{asked->question, asked->agent, was_heard}});
  } else {
    effects_.deliver(message);
  }
}

void CoordinatorLink::on_welcome(const Welcome& welcome) {
  abandon_if_due();
  phase_ = Phase::kUp;
  break_.reset();
  hello_.is_resuming = true;
  port_ = welcome.port;
  timeout_ = Duration(welcome.node_timeout_ms);
  for (const Message& kept : log_.kept()) effects_.transmit(kept);
  if (welcome.given_up_attempt >= 0) effects_.abandon(welcome.given_up_attempt);
}

void CoordinatorLink::on_closed(LinkEnd link_end, const std::string& reason) {
  if (phase_ == Phase::kEnded) return;
  const auto now = effects_.now();
  if (phase_ == Phase::kUp && link_end == LinkEnd::kClosed) {
    end(reason);
    return;
  }
  dial_at_ = phase_ == Phase::kUp ? now : now + kPauseBeforeDialling;
  phase_ = Phase::kPausing;
  if (break_) return;
  break_ = {.since = now,
            .reason = reason,
            .was_reset = link_end == LinkEnd::kReset,
            .answered = std::vector(rule_.witnesses.size(), now),
            .next_ping = now};
}

void CoordinatorLink::on_dial_failed() {
  if (phase_ != Phase::kDialling) return;
  phase_ = Phase::kPausing;
  dial_at_ = effects_.now() + kPauseBeforeDialling;
}

// A firewall can refuse connections too. So after mere silence, ranks that may be healthy are not ended for that.
void CoordinatorLink::on_dial_refused() {
  if (phase_ != Phase::kEnded && break_ && has_joined() && (break_->was_reset || break_->has_abandoned)) {
    end(break_->reason);
  }
}

void CoordinatorLink::on_ping(const Ping& ping) {
  if (!ping.is_answer) {
    pinged_at_[ping.agent] = effects_.now();
    return;
  }
  abandon_if_due();  // An answer that comes too late must not bring the ranks back.
  if (!break_ || ping.agent != rule_.agent || ping.witness < 0 || ping.witness >= std::ssize(break_->answered)) return;
  Clock::time_point& answered = break_->answered[ping.witness];
  answered = std::clamp(Clock::time_point(Duration(ping.sent_ms)), answered, effects_.now());
}

std::optional<Clock::time_point> CoordinatorLink::ranks_may_run_until() const {
  if (!break_ || !rule_.may_be_replaced || break_->has_abandoned) return std::nullopt;
  return (break_->answered.empty() ? break_->since : std::ranges::min(break_->answered)) + kRunsWithoutWitness;
}

void CoordinatorLink::abandon_if_due() {
  if (const auto until = ranks_may_run_until(); until && *until <= effects_.now()) {
    break_->has_abandoned = true;
    effects_.abandon(std::nullopt);
  }
}

std::optional<Clock::time_point> CoordinatorLink::deadline() const {
  if (!break_) return std::nullopt;
  const auto until = ranks_may_run_until();
  return earliest({break_->since + timeout_, until, until ? std::optional(break_->next_ping) : std::nullopt,
                   phase_ == Phase::kPausing ? std::optional(dial_at_) : std::nullopt});
}

void CoordinatorLink::on_deadline() {
  if (!break_) return;
  const auto now = effects_.now();
  if (now >= break_->since + timeout_) {
    end(fmt::format("{}, and was not reached again within {}", break_->reason, format_duration(timeout_)));
    return;
  }
  abandon_if_due();
  if (ranks_may_run_until() && now >= break_->next_ping) {
    break_->next_ping = now + kPingInterval;
    const auto sent_ms = std::chrono::floor<Duration>(now.time_since_epoch()).count();
    for (int i = 0; i < std::ssize(rule_.witnesses); ++i) effects_.ping(rule_.witnesses[i], {rule_.agent, i, sent_ms});
  }
  if (phase_ == Phase::kPausing && now >= dial_at_) {
    phase_ = Phase::kDialling;
    effects_.dial_again(port_, timeout_);
  }
}

void CoordinatorLink::end(const std::string& reason) {
  const std::string kept = reason;  // NOLINT(performance-unnecessary-copy-initialization): it may be the break's.
  phase_ = Phase::kEnded;
  break_.reset();
  effects_.lose_coordinator(kept);
}

}  // namespace dlrun
