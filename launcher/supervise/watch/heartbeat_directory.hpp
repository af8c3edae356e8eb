// Keeps a private directory with the heartbeat file. Runs in the agent process, which touches it only through a
// FileThread.
//
// The directory is made again if it is deleted. If TMPDIR fails or stalls, the next attempt gets one in /tmp or
// /dev/shm. Its agent holds a lock in it, by which a later run can tell and remove the directories of agents that were
// killed.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "io/file_thread.hpp"

namespace dlrun {

class HeartbeatDirectory {
 public:
  // Since the last look. A file that was missing and is back says nothing of the time between.
  enum class Heartbeat { kUntouched, kTouched, kWasMissing, kUnreadable };

  HeartbeatDirectory(EventLoop& loop, const Environment& environment,
                     std::function<void(const std::string& text)> notice);

  // Makes or mends the directory for an attempt, and then calls `ready`.
  void prepare(Callback ready);
  bool is_preparing() const { return static_cast<bool>(ready_); }

  // Once prepared. Throws if no place would take it.
  const std::string& directory() const;

  // Does not call back while the file system stalls. It also mends the directory.
  void look(std::function<void(Heartbeat)> seen);

  // For the way out. Blocks, but not past the deadline.
  void remove(Clock::time_point deadline);

 private:
  struct Files;

  void use_place();
  void make_files();
  void leave_place(const std::string& reason);

  EventLoop& loop_;
  std::function<void(const std::string& text)> notice_;
  std::vector<std::string> patterns_;  // For mkdtemp. The first is in use.
  std::unique_ptr<FileThread> thread_;
  std::shared_ptr<Files> files_;
  std::string directory_;
  std::string problem_;  // With the first place that was left.
  Callback ready_;
};

}  // namespace dlrun
