// Warns, once each, of what goes wrong in an attempt without a failure: ranks that never meet, a rank that has left
// while others wait for it, and collectives that did not match. It is a part of the Coordinator state machine.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/job/options.hpp"
#include "supervise/coordinator/roster.hpp"

namespace dlrun {

// The functions that give a text give the warning, if one is due.
class JobWarnings {
 public:
  std::optional<std::string> note_alone(const RankEvidence& rank);

  void note_first_success(Clock::time_point now);
  void stop() { look_at_ = warn_at_ = std::nullopt; }
  std::optional<Clock::time_point> deadline() const { return earliest({look_at_, warn_at_}); }

  // Whether these agents are now to be asked what their ranks wait for.
  bool begins_look(Clock::time_point now, const Blame& blame, const std::set<AgentId>& running);
  std::optional<std::string> on_evidence(AgentId agent, const JobEvidence& node, const Blame& blame);

  // For ranks whose collectives we cannot see.
  std::optional<std::string> on_deadline(Clock::time_point now, const Blame& blame, const Options& options);

 private:
  JobEvidence alone_;
  bool has_warned_of_alone_ = false;
  Duration pause_{};
  std::optional<Clock::time_point> look_at_;
  std::optional<Clock::time_point> warn_at_;
  std::set<AgentId> asked_;
  std::vector<RankEvidence> answers_;
};

}  // namespace dlrun
