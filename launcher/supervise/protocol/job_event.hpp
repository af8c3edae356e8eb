// What the coordinator reports of a job's progress: to the run's record, and through etcd to a coordinator that may
// take over. Used in the main process.
#pragma once

#include <array>
#include <string>

#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

// What a coordinator that takes over must know.
struct Progress {
  int starts = 0;
  int restarts_used = 0;
};

struct JobEvent {
  enum class Kind { kNodeJoined, kNodeLost, kNodeUnfit, kAttemptStarted, kAttemptEnded, kJobEnded, kAllocationEnded };
  Kind kind = Kind::kNodeJoined;
  std::string hosts;  // Folded. At an allocation's end, those that are excluded from the next.
  std::string problem;
  int world_size = 0;
  Verdict verdict;
  Progress progress;
  bool is_requeued = false;
};

// As a run's record names them, in the order of the enumerations.
inline constexpr std::array kEventNames{"node_joined",   "node_lost", "node_unfit",      "attempt_started",
                                        "attempt_ended", "job_ended", "allocation_ended"};
inline constexpr std::array kCauseNames{"none",       "rank_failed", "hang",          "node_lost",
                                        "node_unfit", "cannot_run",  "stop_requested"};

}  // namespace dlrun
