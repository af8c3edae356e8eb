// Decides how long to wait for the starters once the job has ended. srun may still be writing the ranks' output, and
// killing it would lose that; but it also waits for ever for a node that is dead. Runs in the main process.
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

  // `limit` is for starters that write nothing. Those that carry the ranks' output have as long as they write.
  StarterWait(Duration limit, bool starters_carry_output)
      : limit_(limit), starters_carry_output_(starters_carry_output) {}

  // Call at the job's end, and then at each kCheckInterval. False once the starters should be killed.
  bool goes_on(const std::set<pid_t>& starters);

  // Whether killing them now may lose output.
  bool is_writing() const { return is_writing_; }

 private:
  Duration limit_;
  bool starters_carry_output_;
  Clock::time_point last_sign_ = Clock::now();
  std::map<pid_t, std::string> written_;
  bool is_writing_ = false;
};

}  // namespace dlrun
