// Everything that is done to one rank before its program starts. Both front ends apply the same plan.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/placement.hpp"

namespace dlrun {

// What only the node itself can know about a rank.
struct RankContext {
  std::string interface;  // Leads to the other nodes. Empty if there are none, or if no route is known.
  Placement placement;
};

struct RankPlan {
  Environment set;
  std::vector<std::string> unset;
  std::vector<std::string> argv;
  Placement placement;  // For apply_placement.
};

// For Rank::error_file, where a run has no log directory.
std::string temporary_error_file(const Environment& environment, std::string_view run_name, int rank);

// `inherited` is the environment that the rank would get without us.
RankPlan plan_rank(const Framework& framework, const Job& job, const Rank& rank, const RankContext& site,
                   const Environment& inherited);

}  // namespace dlrun
