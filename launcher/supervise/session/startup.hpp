// Decides what this process is to the job (coordinator, agent, or both) and runs as that.
#pragma once

#include "supervise/launch/launch.hpp"
#include "supervise/session/starters.hpp"

namespace dlrun {

// For a dlrun that a user, or a scheduler on the user's behalf, has started. Neither returns.
[[noreturn]] void run_launch(const Launch& launch, const Cluster& cluster);

// For one that a coordinator has started.
[[noreturn]] void run_started_agent(const Launch& launch, ReceivedBootstrap received);

}  // namespace dlrun
