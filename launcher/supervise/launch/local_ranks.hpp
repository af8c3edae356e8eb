// Turns the command line and the coordinator's order into the plans of one node's ranks. The agent process applies the
// plans, and --dry-run prints them.
#pragma once

#include <string>
#include <vector>

#include "dlrun/job/placement.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/placement/read_node.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/launch/log_directory.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

NodeRequest node_request(const Launch& launch, const AgentPlace& place);

// As place_node, except for a framework that deals a node out itself.
NodePlacement place_ranks(NodeRequest request, int rank_count);

// For NodeRequest::idle_advice.
std::string advice_on_idle_gpus(const Launch& launch, int rank_count);

struct RankCount {
  int ranks = 1;
  bool from_gpus = false;  // And not asked for, which is worth a notice: torchrun would start one.
};

// `known_gpus` is for another node, in a dry run. Without it, this machine's GPUs are counted.
RankCount count_ranks(const Launch& launch, const AgentPlace& place, std::optional<int> known_gpus = std::nullopt);

// How the agent at `place` asks to join. It knows nothing of the machine, so --dry-run can use it for any node.
Hello make_hello(const Launch& launch, const AgentPlace& place, const std::string& job_id, NodeRange agents,
                 int rank_count);

// Where the user wants this machine to be reached: --local-addr, or its address for the iface option. May be empty.
std::string own_chosen_address(const Launch& launch, const std::string& host);

// The argument list of a rank. Looks at the file to tell a Python script from a program.
std::vector<std::string> resolve_command(const Program& program, const Environment& environment);

// Throws, with exit code 127, if a script is not there.
void check_program(const Program& program, const Environment& environment, const std::string& host);

struct PlannedRank {
  Rank rank;
  RankPlan plan;
  std::string log_directory;  // Empty without logs.
};

Job describe_job(const Launch& launch, const Start& order);

// Hosts to find this node's interface by, for choose_interface.
std::vector<std::string> peers_in(const Start& order);

// What an agent has found or made on its node.
struct NodeContext {
  const AgentPlace& place;
  const NodePlacement& placement;  // The whole node's.
  std::string interface;
  std::string heartbeat_directory;
  ProbeFiles probe;
  bool lacks_cache_directory = false;
  Environment accelerate_variables;  // As in Supervision, and so is the next.
  std::string input_socket;
};

// The order's own ranks.
std::vector<PlannedRank> plan_ranks(const Launch& launch, const Job& job, const Start& order, const NodeContext& node);

// These ranks' rows of --explain.
std::string explain_plans(const Job& job, const std::vector<PlannedRank>& ranks);

}  // namespace dlrun
