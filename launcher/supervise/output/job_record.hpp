// summary.json and events.jsonl in a run's log directory. Both are complete after every event, so they survive our own
// death.
#pragma once

#include <memory>
#include <string>

#include "dlrun/diagnosis/blame.hpp"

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

class JobRecord {
 public:
  // Goes on with a summary that is there already, as after a change of coordinator.
  JobRecord(std::string directory, const std::string& run_id);
  ~JobRecord();

  // Ignores the end of an attempt that the summary does not show as running. Throws if a file cannot be written.
  void add(const JobEvent& event);

 private:
  struct Summary;
  std::string directory_;
  std::unique_ptr<Summary> summary_;
};

}  // namespace dlrun
