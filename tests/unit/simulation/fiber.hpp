// A simulated thread, for code that blocks, as a call to etcd does. It has its own stack, but runs only when the
// scheduler resumes it and until it next waits, so the seed still decides every interleaving.
#pragma once

#include <ucontext.h>

#include <memory>

#include "scheduler.hpp"

namespace dlrun {

// Never wait inside a catch block: all fibers share the real thread's stack of caught exceptions.
class Fiber {
 public:
  // The fiber does not run before `stuck_until`, which its owner may move at any time.
  Fiber(Scheduler& scheduler, const Clock::time_point& stuck_until, Scheduler::Action body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();  // Unwinds the fiber's stack.

  bool has_ended() const { return has_ended_; }
  void wake();

  // These are for the running fiber. Like a condition variable, wait() may return early.
  static void wait(std::optional<Clock::time_point> deadline = std::nullopt);
  static void sleep_until(Clock::time_point time);

 private:
  struct Cancelled {};  // Not a std::exception, so that the product does not catch it.

  static void enter();
  void resume_unless_stuck();
  void resume();

  Scheduler& scheduler_;
  const Clock::time_point& stuck_until_;
  Scheduler::Action body_;
  SimulatedTimer timer_;
  std::unique_ptr<char[]> stack_;
  ucontext_t context_{};
  ucontext_t caller_{};
  bool is_cancelled_ = false;
  bool has_ended_ = false;
};

}  // namespace dlrun
