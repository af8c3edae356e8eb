// Works on our own files on a thread that nobody has to wait for, since any call on a file system may never return.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "io/awake_timer.hpp"
#include "io/event_loop.hpp"

namespace dlrun {

// Work that takes longer than this has stalled. Nothing waits longer for our own files.
inline constexpr Duration kFileTimeout = std::chrono::seconds(3);

// The thread has descriptors of its own: what work opens, only later work may use or close.
class FileThread {
 public:
  // `stalled` runs on the loop, and may destroy this object.
  explicit FileThread(EventLoop& loop, Callback stalled = nullptr);
  FileThread(const FileThread&) = delete;
  FileThread& operator=(const FileThread&) = delete;

  // Does not wait. Work that has not begun is dropped.
  ~FileThread();

  // In order. `work` must not throw, and must own all that it uses, since it may outlive its caller. `done` runs on the
  // loop, and never after this object is gone.
  void run(Callback work, Callback done = nullptr);

  bool is_busy() const { return !waiting_.empty(); }
  bool is_stalled() const { return is_stalled_; }

  // For a process that is about to exit: blocks until all work is over, unless it has stalled or the deadline comes.
  void wait_until(Clock::time_point deadline);

 private:
  struct Queue;

  void start();
  void finish_one();
  void watch_for_stall();

  EventLoop& loop_;
  Callback stalled_;
  std::shared_ptr<Queue> queue_;   // Made, with the thread, by the first work.
  std::optional<Watch> finished_;  // Counts the work that is over.
  std::deque<Callback> waiting_;
  AwakeTimer stall_timer_{loop_};
  bool is_stalled_ = false;
};

}  // namespace dlrun
