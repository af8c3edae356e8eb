// Placement under Slurm: the survey reads the node once, and each task then finds its own place.
#pragma once

#include <cstdint>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/placement.hpp"
#include "dlrun/placement/read_node.hpp"

namespace dlrun::spank {

struct NodeBinding {
  std::string findings;             // Encoded NodeFindings.
  Environment visibility;           // The step's variables, which Slurm may remove before the tasks start.
  bool gpus_are_unmanaged = false;  // As in slurm::Step.
};

// In the survey. `cpu_count` is how many of the node's CPUs Slurm gave the step.
NodeBinding survey_binding(const NodeRequest& request, int cpu_count, bool gpus_are_unmanaged);

// In a task. The result holds that one rank.
NodePlacement place_task(NodeRequest request, const NodeBinding& binding, int local_rank, int rank_count);

}  // namespace dlrun::spank
