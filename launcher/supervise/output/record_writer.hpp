// Passes a job's events to its JobRecord on a FileThread, so that the coordinator never waits for a disk. Events that
// come during a write share the next one. Runs in the main process that has the coordinator.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "io/awake_timer.hpp"
#include "io/file_thread.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class RecordWriter {
 public:
  // With a notice for the user, if the record lacks something.
  using Flushed = std::function<void(const std::optional<std::string>& notice)>;

  RecordWriter(EventLoop& loop, std::string directory, std::string run_id, int allocation = 0);

  void add(const JobEvent& event);

  // Calls back when all is written, or after kFileTimeout.
  void flush(Flushed flushed);

 private:
  struct Files;

  void write();
  void answer();

  std::shared_ptr<Files> files_;
  FileThread thread_;
  std::vector<std::pair<JobEvent, std::chrono::system_clock::time_point>> pending_;
  std::size_t pending_size_ = 0;
  bool has_dropped_ = false;
  bool could_not_run_ = false;
  Flushed flushed_;
  AwakeTimer flush_timer_;
};

// For a process with no event loop. Gives flush()'s notice.
std::optional<std::string> record_one_event(const std::string& directory, const std::string& run_id,
                                            const JobEvent& event);

}  // namespace dlrun
