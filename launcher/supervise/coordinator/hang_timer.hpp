// Decides that an attempt hangs. It is a part of the Coordinator state machine, and runs in the main process. Agents
// are asked only when the job may hang, and they answer with durations, so a healthy job costs few messages and no two
// clocks are compared.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "supervise/coordinator/roster.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

class HangTimer {
 public:
  enum class Step { kWait, kAskActivity, kAskEvidence, kDeclareHang };

  HangTimer(Duration timeout, Clock::time_point start);

  std::optional<Clock::time_point> deadline() const { return deadline_; }

  // `running` are the agents that a question would go to.
  Step on_deadline(Clock::time_point now, const std::set<AgentId>& running);
  Step on_activity(Clock::time_point now, AgentId agent, const Activity& activity, const std::set<AgentId>& running);
  Step on_evidence(AgentId agent, const JobEvidence& node);

  // Such as a rank's exit.
  void note_activity(Clock::time_point time);

  // Time has passed in which the ranks could not run, or we could not hear them. Drops any open question.
  void start_over(Clock::time_point now);

  Duration silence() const { return silence_; }
  const std::vector<RankEvidence>& ranks() const { return ranks_; }
  const std::set<AgentId>& unanswered() const { return asked_; }

 private:
  enum class Phase { kWatching, kAskedActivity, kAskedEvidence };

  Clock::time_point due() const;
  Step ask(Phase phase, Clock::time_point now, const std::set<AgentId>& running);
  Step judge(Clock::time_point now, const std::set<AgentId>& running);

  Duration timeout_;
  Clock::time_point start_;
  std::optional<Clock::time_point> last_activity_;
  std::optional<Clock::time_point> deadline_;
  Phase phase_ = Phase::kWatching;
  Clock::time_point asked_at_;
  std::set<AgentId> asked_;
  bool has_an_answer_ = false;
  Duration silence_{};
  std::vector<RankEvidence> ranks_;
};

}  // namespace dlrun
