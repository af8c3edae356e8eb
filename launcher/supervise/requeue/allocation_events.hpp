// Follows the coordinator's events through one allocation, for what the decision at its end rests on: how long the
// ranks ran, and which nodes were at fault. It does no I/O and reads no clock.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/base/time.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class AllocationEvents {
 public:
  explicit AllocationEvents(Duration hang_timeout) : hang_timeout_(hang_timeout) {}

  void add(const JobEvent& event, Clock::time_point now);

  bool has_had_nodes() const { return !joined_.empty(); }
  bool has_had_ranks() const { return has_had_ranks_; }
  bool has_had_failure() const { return has_had_failure_; }

  // We live, and no agent does. That is what becomes of a step that is cancelled.
  bool has_lost_every_node() const { return has_had_nodes() && lost_ == joined_; }

  // Of one attempt, without the silence that ended in a hang.
  Duration longest_run(Clock::time_point now) const;

  // Lost or unfit, where that singles them out.
  std::vector<std::string> faulty_nodes() const;

 private:
  void end_attempt(const Cause& cause, Clock::time_point now);

  Duration hang_timeout_;
  std::set<std::string> joined_;
  std::set<std::string> lost_;
  std::set<std::string> faulty_;
  std::set<std::string> lost_in_attempt_;
  std::optional<Clock::time_point> running_since_;
  Duration longest_run_{};
  bool has_had_ranks_ = false;
  bool has_had_failure_ = false;
};

}  // namespace dlrun
