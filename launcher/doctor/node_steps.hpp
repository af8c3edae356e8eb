// One small step on each compute node. Only a step shows whether slurmstepd loads the plugin, and in it the node
// runs its own checks.
#pragma once

#include <string>
#include <vector>

#include "doctor/commands.hpp"
#include "doctor/finding.hpp"
#include "doctor/slurm_site.hpp"

namespace dlrun::doctor {

struct StepRequest {
  std::vector<std::string> hosts;  // The user's choice, if any.
  Duration wait;
  bool through_plugin = false;
  Command doctor;  // What each node runs.
  Environment environment;
};

// Says on stderr what it is about to submit.
Findings examine_nodes(const SlurmSite& site, const StepRequest& request);

// What the outcome of its step says about a node.
Findings read_step(const std::string& node, const Outcome& outcome, const StepRequest& request);

}  // namespace dlrun::doctor
