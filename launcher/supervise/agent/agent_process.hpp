// The process that forks a node's ranks. It gives the Agent its senses and its hands.
#pragma once

#include <string>
#include <variant>

#include "supervise/agent/agent.hpp"
#include "supervise/etcd/lease_deadline.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"

namespace dlrun {

struct AgentSetup {
  AgentPlace place;
  Hello hello;
  AgentConfig config;
  std::variant<FileDescriptor, CoordinatorContact> coordinator;  // A socket, if it is our own front process.
  bool relay_output = false;
  bool owns_terminal = false;  // The job's only rank, typed at a terminal.
  std::vector<std::string> notices;
  LeaseDeadline* lease_deadline = nullptr;  // If the coordinator was elected.
};

// The signals that an agent passes to its ranks without ending the job.
std::vector<int> relayed_signals(const Launch& launch);

// The front process writes each signal that it gets to `lifeline`, as a byte. When that closes, the ranks are killed.
[[noreturn]] void run_agent(const Launch& launch, AgentSetup setup, FileDescriptor parent_pipe);

}  // namespace dlrun
