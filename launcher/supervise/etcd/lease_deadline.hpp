// Memory that a front shares with its agent, so that ranks end with the coordinator's lease even if the front is stuck.
#pragma once

#include <atomic>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

struct LeaseDeadline {
  static constexpr Duration kCheckInterval{100};

  std::atomic<Clock::time_point> ranks_may_run_until;

  // Set by the agent.
  std::atomic<bool> has_joined;
  std::atomic<bool> lost_coordinator;
  std::atomic<bool> lease_ran_out;
};

static_assert(std::atomic<Clock::time_point>::is_always_lock_free, "a lock would not be shared across a fork");

}  // namespace dlrun
