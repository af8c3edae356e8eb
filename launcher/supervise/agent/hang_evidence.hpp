// Measures how long a node's ranks have given no sign of life, by output or by the heartbeat file. Runs in the agent
// process.
//
// It looks for signs at short intervals, and adds up those without one. So it needs no date and no file's age, and an
// interval that lasts far too long, because the agent was stopped or frozen, counts only as a short one.
#pragma once

#include <functional>
#include <memory>

#include "dlrun/base/time.hpp"
#include "io/event_loop.hpp"
#include "supervise/agent/python_hook.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

// For one attempt.
class HangEvidence {
 public:
  // `take_output` tells whether there was output since its last call.
  HangEvidence(EventLoop& loop, PythonHook& hook, Duration hang_timeout, std::function<bool()> take_output);

  // Before the first sign, the silence is counted from the ranks' start.
  Activity activity();

 private:
  void tick();
  void note_heartbeat(PythonHook::Heartbeat heartbeat);
  void note_sign();

  PythonHook& hook_;
  Duration interval_;
  std::function<bool()> take_output_;
  Timer timer_;
  Clock::time_point last_tick_ = Clock::now();
  bool any_ = false;
  Clock::duration ran_{};
  Clock::duration silence_{};    // Up to the last look that has been answered.
  Clock::duration unchecked_{};  // Since then.
  bool is_looking_ = false;
  std::shared_ptr<int> lifetime_ = std::make_shared<int>();  // A look may be answered after the attempt.
};

}  // namespace dlrun
