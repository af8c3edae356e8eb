#include "supervise/requeue/allocation_events.hpp"

#include <algorithm>
#include <utility>

namespace dlrun {

void AllocationEvents::add(const JobEvent& event, Clock::time_point now) {
  using Kind = JobEvent::Kind;
  if (event.kind == Kind::kNodeJoined) {
    joined_.insert(event.hosts);
    for (auto* nodes : {&lost_, &faulty_, &lost_in_attempt_}) nodes->erase(event.hosts);
  } else if (event.kind == Kind::kNodeLost) {
    lost_.insert(event.hosts);
    (running_since_ ? lost_in_attempt_ : faulty_).insert(event.hosts);
  } else if (event.kind == Kind::kNodeUnfit) {
    faulty_.insert(event.hosts);
  } else if (event.kind == Kind::kAttemptStarted) {
    has_had_ranks_ = true;
    running_since_ = now;
  } else if (event.kind == Kind::kAttemptEnded) {
    end_attempt(event.verdict.cause, now);
  } else if (event.kind == Kind::kJobEnded && !has_had_ranks_ && event.verdict.cause.kind == Cause::Kind::kNodeLost) {
    if (!event.verdict.cause.host.empty()) faulty_.insert(event.verdict.cause.host);  // Its agent could not start.
  }
}

void AllocationEvents::end_attempt(const Cause& cause, Clock::time_point now) {
  const auto ran = std::chrono::floor<Duration>(now - std::exchange(running_since_, std::nullopt).value_or(now));
  longest_run_ = std::max(longest_run_, cause.kind == Cause::Kind::kHang ? ran - hang_timeout_ : ran);
  has_had_failure_ |= cause.kind != Cause::Kind::kNone && cause.kind != Cause::Kind::kRequested;
  // A script can take its agent with it, as when it uses up the memory. And a loss that names no host may be ours.
  const bool is_nodes_fault = cause.kind == Cause::Kind::kNodeLost && !cause.host.empty();
  if (is_nodes_fault) faulty_.merge(lost_in_attempt_);
  lost_in_attempt_.clear();
}

Duration AllocationEvents::longest_run(Clock::time_point now) const {
  return std::max(longest_run_, std::chrono::floor<Duration>(now - running_since_.value_or(now)));
}

std::vector<std::string> AllocationEvents::faulty_nodes() const {
  // What fails on all of several nodes is likelier a fault of the job's, such as a bad check-command.
  if (joined_.size() > 1 && faulty_ == joined_) return {};
  return {faulty_.begin(), faulty_.end()};
}

}  // namespace dlrun
