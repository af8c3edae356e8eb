// Reads what a job has left in a log directory: a summary.json and an events.jsonl for each of its runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/json.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun::inspect {

// Times are seconds since 1970.
struct RecordedAttempt {
  int number = 0;
  std::string hosts;
  int world_size = 0;
  double started = 0;
  double last_seen = 0;            // Its end or, where dlrun was killed, the last write to its first rank's logs.
  std::optional<Verdict> verdict;  // Nothing if its end is not recorded.
};

struct RecordedEvent {
  double time = 0;
  JobEvent event;
};

struct RecordedRun {
  std::string directory;  // Its name alone.
  std::string job;
  int allocation = 0;  // 0 outside Slurm, and from release 0.1.0.
  std::string status;
  Verdict verdict;
  double started = 0;
  double last_seen = 0;
  std::vector<RecordedAttempt> attempts;
  std::vector<RecordedEvent> events;
  std::vector<std::string> faulty_nodes;
  Json summary;

  const RecordedEvent* find_last(JobEvent::Kind kind) const;
};

struct History {
  std::vector<RecordedRun> runs;        // Of one job, oldest first. Never empty.
  std::vector<std::string> other_jobs;  // The directory of the last run of each, newest first.
};

// Given a run's own directory, this is that run's job. Given the one of --log-dir, it is the latest job there.
// Says which files are damaged, and throws if none is whole.
History read_history(const std::string& directory);

}  // namespace dlrun::inspect
