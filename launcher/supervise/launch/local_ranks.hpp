// From a launch to the plans of one node's ranks. A run and --dry-run both go through here.
#pragma once

#include <string>
#include <vector>

#include "dlrun/job/placement.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/placement/read_node.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

NodeRequest node_request(const Launch& launch, const AgentPlace& place);

struct RankCount {
  int ranks = 1;
  bool from_gpus = false;  // And not asked for, which is worth a notice: torchrun would start one.
};

RankCount count_ranks(const Launch& launch, const AgentPlace& place);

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

// The order's own ranks. `placement` is the whole node's.
std::vector<PlannedRank> plan_ranks(const Launch& launch, const Job& job, const Start& order,
                                    const NodePlacement& placement, const std::string& interface);

// Drops AgentPlace::starter_variables where they would tell a rank a wrong number, and else marks them as leftovers.
void settle_starter_variables(RankPlan& plan, const Job& job, const AgentPlace& place);

// These ranks' rows of --explain.
std::string explain_plans(const Job& job, const std::vector<PlannedRank>& ranks);

// LOG_DIR/RUN_NAME, or empty if the launch keeps no logs.
std::string run_directory(const Launch& launch, const std::string& run_name);

}  // namespace dlrun
