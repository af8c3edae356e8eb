// Everything that is done to one rank before its program starts. The plugin and the agent apply this plan, and
// --dry-run prints it.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/placement.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {

// Stops a launcher that a wrapper starts in every rank, however it is hidden. Just before it starts workers, torchrun
// takes this variable for a list of numbers, and its error quotes up to 198 characters before a comma. dlrun reads it
// too.
inline constexpr const char* kNestedLaunchVariable = "PET_LOCAL_RANKS_FILTER";
inline constexpr const char* kNestedLaunchRefusal =
    "dlrun: this process is one of several ranks already; a launcher in each would start several worlds. Put python in "
    "place of the inner launcher. If you do mean it: unset PET_LOCAL_RANKS_FILTER";

// What an agent adds to the ranks that it forks.
struct Supervision {
  FoldedNodes nodes;                          // The job's, as Slurm writes them.
  std::string heartbeat_directory;            // See rank_files.hpp. Empty if the run needs none.
  std::vector<std::string> secret_variables;  // No rank may inherit them.
  Environment starter_variables;              // What an mpirun set to say who the agent is.
  bool agent_has_one_rank = false;            // The starter has started an agent for each rank.
  Environment accelerate_variables;           // What Accelerate has made of the accelerate-config option.
  std::string input_socket;                   // Where a rank with no input asks for a line. Empty if it has input.
};

// What only the node itself can know about a rank.
struct RankContext {
  std::string interface;  // Leads to the other nodes. Empty if there are none, or if no route is known.
  Placement placement;
  const Supervision* supervision = nullptr;  // Null in a plain run.
  ProbeFiles probe;
  std::string cache_directory;  // See compile_caches.hpp. Empty if there is none.
};

struct RankPlan {
  Environment set;
  std::vector<std::string> unset;
  std::vector<std::string> argv;
  Placement placement;               // For apply_placement.
  std::vector<std::string> wrapped;  // For a rank under the wrap option, the words after the tool's.
};

// Builds the rank's whole environment: no caller adds to it. `inherited` is what the rank would get without us.
RankPlan plan_rank(const Framework& framework, const Job& job, const Rank& rank, const RankContext& context,
                   const Environment& inherited);

}  // namespace dlrun
