// Decides whether this host has the coordinator, an agent or both, and how they find each other. Runs in the main
// process, before its event loop.
#pragma once

#include "supervise/launch/launch.hpp"
#include "supervise/session/main_process.hpp"
#include "supervise/session/starters.hpp"

namespace dlrun {

// For a dlrun that a user, or a scheduler on the user's behalf, has started. Neither returns.
[[noreturn]] void run_launch(Launch launch, const Cluster& cluster);

// For one that a coordinator has started.
[[noreturn]] void run_started_agent(Launch launch, ReceivedBootstrap received);

// The steps below are shared with the start through etcd.

// Fit for a directory's name, sorts by time, and differs after a requeue.
std::string make_run_name(const std::string& job_id);

AgentSetup agent_setup(const Launch& launch, const AgentPlace& place, const std::string& job_id, NodeRange agents);
void set_coordinator(AgentSetup& agent, CoordinatorContact contact);
CoordinatorContact listen_for_agents(const Options& options, MainProcessSetup& setup);
void warn_if_open_to_all(const MainProcessSetup& setup);
void announce(const Launch& launch, const Cluster& cluster);

}  // namespace dlrun
