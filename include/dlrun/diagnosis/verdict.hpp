// How a job or an attempt ended, and the report that tells the user.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dlrun {

struct Cause {
  enum class Kind { kNone, kRankFailed, kHang, kNodeLost, kNodeUnfit, kCannotRun, kRequested };
  Kind kind = Kind::kNone;
  std::string host;
  std::optional<int> rank;
  std::string gpu;
  int signal = 0;
  bool out_of_memory = false;
};

struct Verdict {
  int exit_code = 0;
  std::vector<std::string> report;  // At most 22 lines for any size of job, which leaves the coordinator a few.
  Cause cause;
};

// "gpu[03-04]", cut short where it would fill the screen.
std::string name_hosts(std::vector<std::string> hosts);

}  // namespace dlrun
