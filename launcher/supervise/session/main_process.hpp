// The process that was started: it takes the signals, holds the coordinator if this node has it, and guards the agent.
//
// The front and its agent are both subreapers, and each sees the other die. So whichever is killed, the other kills
// all that the ranks have started.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/agent/agent_process.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/session/starters.hpp"

namespace dlrun {

class Term;

struct FrontSetup {
  std::optional<AgentSetup> agent;  // Unless it holds an Invitation, the front connects it to the coordinator.
  std::optional<CoordinatorConfig> coordinator;
  FileDescriptor listener;
  std::string secret;
  std::optional<StarterPlan> starters;
  FileDescriptor lifeline;      // If it closes, whoever started us has gone.
  std::function<void()> leave;  // See Meeting::leave.
  Term* term = nullptr;         // If the coordinator was elected.
};

// Exits with the job's code, or throws TermEnded.
[[noreturn]] void run_front(const Launch& launch, FrontSetup setup);

}  // namespace dlrun
