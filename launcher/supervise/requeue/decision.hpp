// Decides whether a job goes on in another allocation. It does no I/O and reads no clock.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

// The allocations in a row that have failed with no progress. It is kept in the job's comment, which needs no file
// system and ends with the job.
struct FailureStreak {
  int count = 0;
  Duration ran{};  // The longest attempt of the last allocation, if that failed.

  // `restarts` is the job's count of requeues. A streak holds only for the allocation after the one that wrote it.
  static FailureStreak from_comment(std::string_view comment, int restarts);
  std::string to_comment(std::string_view comment, int restarts) const;  // The user's own words stay.
};

struct AllocationEnd {
  Verdict verdict;
  std::string why_asked;     // "the time limit" or "pre-emption", if the ranks were asked to save.
  std::string stray_signal;  // Describes a signal that has just come from outside, and was no warning of Slurm's.
  bool had_nodes = false;    // This and the next four are as in AllocationEvents.
  bool had_ranks = false;
  bool had_failure = false;
  bool lost_every_node = false;
  Duration longest_run{};
  Duration time_limit = Duration::max();
  FailureStreak streak;  // Before this allocation.
  int requeues_used = 0;
  int requeue_limit = 0;
};

struct Decision {
  bool requeues = false;
  int exit_code = 0;
  std::string reason;  // What ended the allocation, or the job. Empty where there is nothing to add to the verdict.
  FailureStreak streak;
};

Decision decide_requeue(const AllocationEnd& end);

}  // namespace dlrun
