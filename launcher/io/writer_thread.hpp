// Writes on a thread of its own, so that a slow reader or disk never keeps us from signals and failures.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "io/event_loop.hpp"

namespace dlrun {

// Writes happen in order, across all descriptors. Callers bound its memory by waiting for `done`.
class WriterThread {
 public:
  // Runs on the loop, with 0, or with errno and the bytes.
  using Done = std::function<void(int error, std::string bytes)>;

  explicit WriterThread(EventLoop& loop) : loop_(loop) {}

  // Waits for the write in progress, so a process that must not wait ends with _exit instead.
  ~WriterThread();

  void write(int fd, std::string bytes, Done done);
  bool is_unused() const { return !thread_.joinable(); }
  std::size_t finished_writes() const { return finished_writes_; }

 private:
  struct Task {
    int fd;
    std::string bytes;
    Done done;
  };

  void work();

  EventLoop& loop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool closing_ = false;
  std::atomic<std::size_t> finished_writes_ = 0;
  std::thread thread_;  // Started by the first write.
};

}  // namespace dlrun
