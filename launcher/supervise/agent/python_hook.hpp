// Keeps a private directory with our sitecustomize, the heartbeat file and the ranks' stacks. Runs in the agent
// process, which touches it only through a FileThread.
//
// The directory is made again if it is deleted. If TMPDIR fails or stalls, the next attempt gets one in /tmp or
// /dev/shm. Its agent holds a lock in it, by which a later run can tell and remove the directories of agents that were
// killed.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "io/file_thread.hpp"

namespace dlrun {

class PythonHook {
 public:
  // Since the last look. A file that was missing and is back says nothing of the time between.
  enum class Heartbeat { kUntouched, kTouched, kWasMissing, kUnreadable };

  PythonHook(EventLoop& loop, const Environment& environment, std::function<void(const std::string& text)> notice);

  // Makes or mends the directory for an attempt, with empty stack files for these ranks, and then calls `ready`.
  void prepare(int first_rank, int rank_count, Callback ready);
  bool is_preparing() const { return static_cast<bool>(ready_); }

  // Once prepared. Throws if no place would take it.
  const std::string& directory() const;

  // These two do not call back while the file system stalls. The first also mends the directory.
  void look(std::function<void(Heartbeat)> seen);
  void read_stacks(std::function<void(const std::map<int, std::string>& by_rank)> read);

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
  int first_rank_ = 0;
  int rank_count_ = 0;
  Callback ready_;
};

}  // namespace dlrun
