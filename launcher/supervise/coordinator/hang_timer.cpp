#include "supervise/coordinator/hang_timer.hpp"

#include <algorithm>

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAnswerTimeout = 10s;

// Importing, loading data and compiling are silent, and often come after a first line or a warning.
constexpr int kStartUpFactor = 3;
constexpr Duration kLeastWaitForFirstSign = 30s;

}  // namespace

HangTimer::HangTimer(Duration timeout, Clock::time_point start)
    : timeout_(timeout), start_(start), deadline_(start + kStartUpFactor * timeout) {}

Clock::time_point HangTimer::due() const {
  const Duration start_up = kStartUpFactor * timeout_;
  if (!last_activity_) return start_ + std::max(start_up, kLeastWaitForFirstSign);
  return std::max(*last_activity_ + timeout_, start_ + start_up);
}

void HangTimer::note_activity(Clock::time_point time) {
  last_activity_ = std::max(last_activity_.value_or(time), time);
}

void HangTimer::start_over(Clock::time_point now) {
  if (last_activity_) {
    note_activity(now);
  } else {
    start_ = now;
  }
  phase_ = Phase::kWatching;
  ranks_.clear();
  deadline_ = due();
}

HangTimer::Step HangTimer::ask(Phase phase, Clock::time_point now, const std::set<AgentId>& running) {
  phase_ = phase;
  asked_at_ = now;
  asked_ = running;
  has_an_answer_ = false;
  deadline_ = now + kAnswerTimeout;
  return phase == Phase::kAskedActivity ? Step::kAskActivity : Step::kAskEvidence;
}

HangTimer::Step HangTimer::on_deadline(Clock::time_point now, const std::set<AgentId>& running) {
  if (phase_ == Phase::kWatching) return ask(Phase::kAskedActivity, now, running);
  // If no agent at all answers, the whole job is stopped, as when Slurm suspends it. That is no hang.
  if (!has_an_answer_) {
    start_over(now);
    return Step::kWait;
  }
  if (phase_ == Phase::kAskedActivity) return judge(now, running);
  deadline_.reset();
  return Step::kDeclareHang;
}

HangTimer::Step HangTimer::on_activity(Clock::time_point now, AgentId agent, const Activity& activity,
                                       const std::set<AgentId>& running) {
  if (phase_ != Phase::kAskedActivity || asked_.erase(agent) == 0) return Step::kWait;
  has_an_answer_ = true;
  if (activity.ran_ms >= 0) start_ = std::max(start_, now - Duration(activity.ran_ms));
  if (activity.any) note_activity(now - Duration(activity.silent_ms));
  return asked_.empty() ? judge(now, running) : Step::kWait;
}

// A rank may have printed since we asked, so only the silence up to the question counts.
HangTimer::Step HangTimer::judge(Clock::time_point now, const std::set<AgentId>& running) {
  if (asked_at_ >= due()) {
    silence_ = std::chrono::floor<Duration>(asked_at_ - last_activity_.value_or(start_));
    return ask(Phase::kAskedEvidence, now, running);
  }
  phase_ = Phase::kWatching;
  deadline_ = std::min(due(), now + timeout_);
  return Step::kWait;
}

HangTimer::Step HangTimer::on_evidence(AgentId agent, const JobEvidence& node) {
  if (phase_ != Phase::kAskedEvidence || asked_.erase(agent) == 0) return Step::kWait;
  has_an_answer_ = true;
  ranks_.insert(ranks_.end(), node.ranks.begin(), node.ranks.end());
  return asked_.empty() ? Step::kDeclareHang : Step::kWait;
}

}  // namespace dlrun
