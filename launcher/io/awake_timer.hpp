// A timer that leaves out the time in which this process is stopped or frozen, as when Slurm suspends a job.
#pragma once

#include <algorithm>
#include <utility>

#include "io/event_loop.hpp"

namespace dlrun {

// It waits in steps, so that a stop of any length uses up only one of them.
class AwakeTimer {
 public:
  explicit AwakeTimer(EventLoop& loop) : timer_(loop) {}

  void after(Duration delay, Callback callback) {
    const Duration step = std::min(delay, kStep);
    timer_.after(step, [this, left = delay - step, callback = std::move(callback)] {
      if (left > Duration(0)) {
        after(left, callback);
      } else {
        callback();
      }
    });
  }
  void cancel() { timer_.cancel(); }

 private:
  static constexpr Duration kStep{250};

  Timer timer_;
};

}  // namespace dlrun
