// The text and the files of a run's record: summary.json and events.jsonl in its log directory. Both are whole at any
// moment, so they survive our own death. Runs on RecordWriter's thread, in the main process that has the coordinator.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>

#include "dlrun/base/json.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class JobRecord {
 public:
  // Goes on with a summary that is there already, as after a change of coordinator. `allocation` counts those of a
  // Slurm job from 1.
  JobRecord(std::string directory, const std::string& run_id, int allocation = 0);

  // Touches no file. Ignores the end of an attempt that the summary does not show as running.
  void add(const JobEvent& event, std::chrono::system_clock::time_point when);

  // Writes what was added. Throws if it cannot, and a later call then makes up for it.
  void save();

 private:
  // What we last wrote to a summary's file.
  struct Copy {
    std::size_t settled = 0;  // So many of its first bytes are those of `settled_`.
    std::size_t size = 0;
  };

  void begin_attempt(Json attempt);
  void save_events();
  void save_summary();

  std::string directory_;
  std::string settled_;  // The start of the summary, up to its last attempt. It only grows.
  std::optional<Json> last_attempt_;
  Json outcome_;  // The fields that follow the attempts.
  bool summary_has_changed_ = false;
  bool has_ended_ = false;
  Copy shown_;
  Copy spare_;
  std::string unsaved_events_;
  bool has_dropped_events_ = false;
};

}  // namespace dlrun
