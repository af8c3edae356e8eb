// The event loop of the main process, which is the dlrun that a user or a starter ran. It takes the signals, holds the
// coordinator if this host has it, and forks the agent process if this host has ranks.
//
// Both processes are subreapers, and each sees the other die. So whichever is killed, the other kills all that the
// ranks have started.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/agent/agent_process.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/requeue/requeue_plan.hpp"
#include "supervise/session/starters.hpp"

namespace dlrun {

class LeaseThread;

struct MainProcessSetup {
  std::optional<AgentSetup> agent;  // With no CoordinatorContact, it gets a socket pair to our own coordinator.
  std::optional<CoordinatorConfig> coordinator;
  FileDescriptor listener;
  std::string secret;
  std::optional<StarterPlan> starters;
  FileDescriptor parent_pipe;           // If it closes, whoever started us has gone.
  std::function<void()> leave;          // See Rendezvous::leave.
  LeaseThread* lease_thread = nullptr;  // If the coordinator was elected.
  std::optional<RequeuePlan> requeue;
};

// Exits with the job's code, or throws LeaseEnded.
[[noreturn]] void run_main_process(const Launch& launch, MainProcessSetup setup);

}  // namespace dlrun
