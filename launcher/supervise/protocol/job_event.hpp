// What the coordinator reports of a job's progress: to the run's record, and through etcd to a coordinator that may
// take over. Used in the main process.
#pragma once

#include <string>

#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

// What a coordinator that takes over must know.
struct Progress {
  int starts = 0;
  int restarts_used = 0;
};

struct JobEvent {
  enum class Kind { kNodeJoined, kNodeLost, kNodeUnfit, kAttemptStarted, kAttemptEnded, kJobEnded };
  Kind kind = Kind::kNodeJoined;
  std::string hosts;  // Folded.
  std::string problem;
  int world_size = 0;
  Verdict verdict;
  Progress progress;
};

}  // namespace dlrun
