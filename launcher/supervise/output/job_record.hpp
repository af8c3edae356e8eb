// Writes summary.json and events.jsonl in a run's log directory. Both are complete after every event, so they survive
// our own death. Runs in the main process that has the coordinator.
#pragma once

#include <string>

#include "dlrun/base/json.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class JobRecord {
 public:
  // Goes on with a summary that is there already, as after a change of coordinator.
  JobRecord(std::string directory, const std::string& run_id);

  // Ignores the end of an attempt that the summary does not show as running. Throws if a file cannot be written.
  void add(const JobEvent& event);

 private:
  std::string directory_;
  Json summary_;
  Json::Array attempts_;
};

}  // namespace dlrun
