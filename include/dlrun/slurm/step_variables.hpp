// What srun works out once for a step, and how it reaches the nodes: in variables that start with SLURM_, since
// only those pass --export=NONE.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun::slurm {

inline constexpr std::string_view kStepVariablePrefix = "SLURM_DL_";

// Set if, and only if, srun has planned the step.
inline constexpr const char* kRunIdVariable = "SLURM_DL_RUN_ID";

struct Step {
  Settings settings;
  std::vector<Node> nodes;  // As in Request.
  std::string master_address;
  // The master's; then one on which rank 0 tells the others its address, or one for each local rank.
  std::vector<int> ports;
  std::string run_id;
  bool in_blocks = true;
  bool gpus_are_unmanaged = false;  // Slurm knows of no GPU on these nodes.
  std::string report_to;            // "PORT TOKEN", where srun takes the nodes' reports. Empty if it does not.
  bool is_in_pyxis = false;
};

Environment step_to_variables(const Step& step);

// The user can forge these variables, so this runs only without privileges. Throws if they are malformed,
// or come from a release that we cannot work with.
Step step_from_variables(const Environment& environment);

// The flags of the settings that only a newer release knows.
std::vector<std::string> unknown_step_settings(const Environment& environment);

// For choose_master.
MasterFacts master_facts(const Step& step);

// The task whose environment this is, among `nodes`.
Rank task_rank(const Environment& environment, const std::vector<Node>& nodes);

}  // namespace dlrun::slurm
