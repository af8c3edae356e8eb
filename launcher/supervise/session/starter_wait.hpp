// Decides how long to wait for the starters once the job has ended. srun may still be writing the ranks' output, and
// killing it would lose that. But it also waits for ever for a node that is dead, or for a task's exit status that a
// broken link has swallowed. Runs in the main process.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <string>

#include "dlrun/base/time.hpp"

namespace dlrun {

class StarterWait {
 public:
  static constexpr Duration kCheckInterval = std::chrono::seconds(5);

  // `limit` is for starters that write nothing. Those that carry the ranks' output have as long as they write. Those
  // that are connected to no node have less than the limit.
  StarterWait(Duration limit, bool starters_carry_output)
      : limit_(limit), starters_carry_output_(starters_carry_output) {}

  // Call at the job's end, and then at each kCheckInterval. False once the starters should be killed.
  bool goes_on(const std::set<pid_t>& starters);

  // Whether they still pass output on, and whether a node may still send them some.
  bool is_writing() const { return is_writing_; }
  bool awaits_output() const { return awaits_output_; }

 private:
  Duration limit_;
  bool starters_carry_output_;
  Clock::time_point last_write_ = Clock::now();
  Clock::time_point last_work_ = Clock::now();
  std::map<pid_t, std::string> written_;
  bool is_writing_ = false;
  bool awaits_output_ = false;
};

}  // namespace dlrun
