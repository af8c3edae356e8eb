// Measures how long a node's ranks have given no sign of life, by output, the heartbeat file or collectives. Runs in
// the agent process.
//
// It looks for signs at short intervals, and adds up those without one. So it needs no date and no file's age, and an
// interval that lasts far too long, because the agent was stopped or frozen, counts only as a short one.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "dlrun/base/time.hpp"
#include "io/event_loop.hpp"
#include "supervise/protocol/messages.hpp"
#include "supervise/watch/heartbeat_directory.hpp"
#include "supervise/watch/rank_probes.hpp"

namespace dlrun {

// For one attempt.
class ActivityWatch {
 public:
  // `take_output` tells whether there was output since its last call.
  ActivityWatch(EventLoop& loop, HeartbeatDirectory& heartbeat, RankProbes& probes, const Options& options,
                std::function<bool()> take_output);

  // Before the first sign, the silence is counted from the ranks' start.
  void report(std::function<void(Activity)> answer);

 private:
  void tick();
  void note_heartbeat(HeartbeatDirectory::Heartbeat heartbeat);
  void ask_probes(Callback answered);
  void note_sign();

  HeartbeatDirectory& heartbeat_;
  RankProbes& probes_;
  ProgressSigns signs_;
  Duration interval_;
  Duration probe_interval_;
  std::function<bool()> take_output_;
  Timer timer_;
  Clock::time_point last_tick_ = Clock::now();
  bool any_ = false;
  Clock::duration ran_{};
  Clock::duration silence_{};    // Up to the last look that has been answered.
  Clock::duration unchecked_{};  // Since then.
  Clock::duration unasked_{};    // Since the probes last answered.
  bool is_looking_ = false;
  bool is_asking_ = false;
  std::map<int, std::int64_t> progress_;                     // By rank.
  std::shared_ptr<int> lifetime_ = std::make_shared<int>();  // A look may be answered after the attempt.
};

}  // namespace dlrun
