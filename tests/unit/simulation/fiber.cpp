// Switches between the scheduler's stack and a fiber's.
#include "fiber.hpp"

// AddressSanitizer must be told of each switch. These are null in a build without it.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, std::size_t size);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom, std::size_t* size);
// NOLINTEND(bugprone-reserved-identifier)

namespace dlrun {
namespace {

constexpr std::size_t kStackSize = 256 << 10;

struct Stack {
  const void* bottom = nullptr;
  std::size_t size = 0;
};

Fiber* running = nullptr;
Stack scheduler_stack;

// A fiber's last switch frees the sanitizer's fake stack, so this function and Fiber::enter() must have no frame there.
[[gnu::no_sanitize_address]] void begin_switch(void** fake_stack, Stack to) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(fake_stack, to.bottom, to.size);
}

// Returns the stack that was left.
Stack end_switch(void* fake_stack) {
  Stack from;
  if (__sanitizer_finish_switch_fiber != nullptr) __sanitizer_finish_switch_fiber(fake_stack, &from.bottom, &from.size);
  return from;
}

void switch_context(ucontext_t& from, const ucontext_t& to, Stack stack) {
  void* fake_stack = nullptr;
  begin_switch(&fake_stack, stack);
  ::swapcontext(&from, &to);
  end_switch(fake_stack);
}

}  // namespace

Fiber::Fiber(Scheduler& scheduler, const Clock::time_point& stuck_until, Scheduler::Action body)
    : scheduler_(scheduler),
      stuck_until_(stuck_until),
      body_(std::move(body)),
      timer_(scheduler),
      stack_(std::make_unique_for_overwrite<char[]>(kStackSize)) {
  ::getcontext(&context_);
  context_.uc_stack.ss_sp = stack_.get();
  context_.uc_stack.ss_size = kStackSize;
  context_.uc_link = &caller_;
  ::makecontext(&context_, enter, 0);
  wake();
}

Fiber::~Fiber() {
  is_cancelled_ = true;
  resume();
}

void Fiber::wake() {
  timer_.after(Duration(0), [this] { resume_unless_stuck(); });
}

void Fiber::wait(std::optional<Clock::time_point> deadline) {
  Fiber& self = *running;
  self.timer_.at(deadline, [&self] { self.resume_unless_stuck(); });
  switch_context(self.context_, self.caller_, scheduler_stack);
  if (self.is_cancelled_) throw Cancelled();  // NOLINT(bugprone-std-exception-baseclass)
}

void Fiber::sleep_until(Clock::time_point time) {
  do {
    wait(time);
  } while (running->scheduler_.now() < time);
}

[[gnu::no_sanitize_address]] void Fiber::enter() {
  scheduler_stack = end_switch(nullptr);
  Fiber& self = *running;
  try {
    if (!self.is_cancelled_) self.body_();
  } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): unwinding was all that it was for.
  }
  self.has_ended_ = true;
  begin_switch(nullptr, scheduler_stack);
}

void Fiber::resume_unless_stuck() {
  if (scheduler_.now() < stuck_until_) {
    timer_.at(stuck_until_, [this] { resume_unless_stuck(); });
  } else {
    resume();
  }
}

void Fiber::resume() {
  if (has_ended_) return;
  running = this;
  switch_context(caller_, context_, {stack_.get(), kStackSize});
  running = nullptr;
}

}  // namespace dlrun
