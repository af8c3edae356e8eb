// Kills the processes that an attempt's ranks have left behind. Runs in the agent process.
//
// A script that logs through `exec > >(tee log)` exits before tee has written the last lines. So a process that reads
// from a pipe of the rank's own making gets a moment to finish, once all that could write to that pipe are dead.
#pragma once

#include <sys/types.h>

#include <functional>
#include <set>
#include <string>

#include "io/event_loop.hpp"

namespace dlrun {

class Leftovers {
 public:
  struct Request {
    std::set<pid_t> spared;
    std::set<std::string> rank_inputs;     // As read_open_file() names them. To read one of these is not to filter.
    std::function<bool()> output_is_slow;  // A filter's time stands still while this is true.
    Callback killed;
  };

  using Notify = std::function<void(const std::string&)>;

  Leftovers(EventLoop& loop, Notify notify) : notify_(std::move(notify)), timer_(loop) {}

  void kill(const Request& request) { kill_after_filters(request, Duration(0)); }

 private:
  void kill_after_filters(const Request& request, Duration waited);

  Notify notify_;
  Timer timer_;
};

}  // namespace dlrun
