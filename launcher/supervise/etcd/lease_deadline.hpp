// Memory that the main process shares with its agent process. The main process moves the deadline on as etcd confirms
// the leader's lease. The agent kills its ranks at the deadline, so they stop in time even if the main process is
// stuck.
#pragma once

#include <atomic>

#include "dlrun/base/time.hpp"

namespace dlrun {

struct LeaseDeadline {
  static constexpr Duration kCheckInterval{100};

  // The agent calls this at each kCheckInterval. If it is true, the agent must kill its ranks and exit.
  bool check_expired(Clock::time_point now) {
    if (now >= ranks_may_run_until.load()) lease_ran_out = true;
    return lease_ran_out;
  }

  std::atomic<Clock::time_point> ranks_may_run_until;

  // The agent sets these, so that the main process knows why it has exited.
  std::atomic<bool> has_joined;
  std::atomic<bool> lost_coordinator;
  std::atomic<bool> lease_ran_out;
};

static_assert(std::atomic<Clock::time_point>::is_always_lock_free, "a lock would not be shared across a fork");

}  // namespace dlrun
