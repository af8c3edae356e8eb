// One thread's events. Asio stays behind this header, which spares every other file its compile time.
#pragma once

#include <functional>
#include <memory>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

using Callback = std::function<void()>;

// Must not exist across a fork that goes on without exec.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Until stop(). An exception from a callback comes out here.
  void run();
  void stop();

  // May be called from any thread.
  void post(Callback callback);

 private:
  friend class Watch;
  friend class Timer;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Owns a descriptor and makes it non-blocking. Each callback runs once, and never after the Watch is gone.
class Watch {
 public:
  Watch(EventLoop& loop, FileDescriptor descriptor);
  ~Watch();

  int fd() const;
  FileDescriptor release();  // The Watch is of no further use.
  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Holds one callback at a time, which never runs after it is replaced or the Timer is gone.
class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  void at(Clock::time_point time, Callback callback);
  void after(Duration delay, Callback callback) { at(Clock::now() + delay, std::move(callback)); }
  void cancel();

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace dlrun
