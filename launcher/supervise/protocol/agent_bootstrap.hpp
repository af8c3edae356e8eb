// What an agent on another host is told at its start: how to reach the coordinator, the secret and the settings. The
// coordinator's main process sends it through a channel that other users cannot read, and the started dlrun reads it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "clusters/cluster.hpp"
#include "dlrun/base/environment.hpp"

namespace dlrun {

// How to join a coordinator.
struct CoordinatorContact {
  std::vector<std::string> addresses;  // Tried in order.
  int port = 0;
  std::string secret;
};

struct AgentBootstrap {
  CoordinatorContact contact;
  std::string job_id;
  NodeRange nodes;
  int index = -1;  // Of `host`; -1 where one starter runs all the agents, and tells each its place itself.
  Host host;
  Settings settings;  // Options and flags alike, as the coordinator has them.
  std::vector<std::string> program;
  std::string directory;
  Environment environment;
  bool relay_output = true;
};

// One line of letters and digits, which any starter can carry.
std::string encode_bootstrap(const AgentBootstrap& bootstrap);
AgentBootstrap decode_bootstrap(std::string_view text);

std::string encode_contact(const CoordinatorContact& contact);
CoordinatorContact decode_contact(std::string_view text);

}  // namespace dlrun
