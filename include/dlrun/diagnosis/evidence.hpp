// What is known about one rank, as plain values. Whoever watched the rank fills them in.
#pragma once

#include <string>

namespace dlrun {

struct RankExit {
  int rank = 0;
  int wait_status = 0;
  bool after_stop = false;     // We had signalled it.
  bool out_of_memory = false;  // Its cgroup says so.
  std::string gpu;
  std::string last_errors;
};

struct RankStack {
  int rank = 0;
  std::string host;
  bool stopped = false;  // By a signal or a debugger.
  std::string stack;     // As Python's faulthandler prints it. Empty if the rank gave none.
};

}  // namespace dlrun
