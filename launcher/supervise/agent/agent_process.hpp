// Connects the Agent state machine to sockets, signals, timers and child processes. This is the agent process, which
// the main process forks, and which is the parent of the node's ranks.
#pragma once

#include <string>

#include "supervise/agent/agent.hpp"
#include "supervise/agent/link_sockets.hpp"
#include "supervise/etcd/lease_deadline.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"

namespace dlrun {

struct AgentSetup {
  AgentPlace place;
  Hello hello;
  AgentConfig config;
  CoordinatorPlace coordinator;
  bool relay_output = false;
  bool owns_terminal = false;  // The job's only rank, typed at a terminal.
  std::vector<std::string> notices;
  FileDescriptor exit_pipe;                 // Gets the exit code, as a byte, when the agent has nothing left to do.
  LeaseDeadline* lease_deadline = nullptr;  // If the coordinator was elected.
};

// The signals that an agent passes to its ranks without ending the job.
std::vector<int> relayed_signals(const Launch& launch);

// Added to a signal's number in `parent_pipe` if Slurm has sent it.
inline constexpr int kSentBySlurm = 0x80;

// The main process writes each signal that it gets to `parent_pipe`, as a byte. When that closes, the ranks are killed.
[[noreturn]] void run_agent(const Launch& launch, AgentSetup setup, FileDescriptor parent_pipe);

}  // namespace dlrun
