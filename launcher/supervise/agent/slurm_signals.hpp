// Keeps a signal from Slurm from reaching a rank twice. Runs in the agent process.
//
// With proctrack/cgroup Slurm signals only its tasks, and we must pass the signal on. With proctrack/linuxproc or
// SignalChildrenProcesses it signals every process, and we must not. The agent is no task, so it can tell which.
#pragma once

#include <sys/types.h>

#include <map>

#include "io/event_loop.hpp"

namespace dlrun {

class SlurmSignals {
 public:
  // How much later than to another node Slurm's signal may come to this one.
  static constexpr Duration kLag{250};

  explicit SlurmSignals(EventLoop& loop) : loop_(loop) {}

  // The agent process itself has got a signal.
  void note(int signal, pid_t sender);

  // Calls `deliver` shortly, unless Slurm has by then given the ranks this signal itself.
  void unless_sent(int signal, Callback deliver);

 private:
  EventLoop& loop_;
  std::map<int, Clock::time_point> last_sent_;
  std::map<int, Timer> waiting_;
};

}  // namespace dlrun
