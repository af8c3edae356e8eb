// Shares a node's cores among its ranks, each near its GPUs.
#pragma once

#include <vector>

#include "dlrun/placement/machine.hpp"

namespace dlrun {

struct CorePlan {
  enum class Unit { kCores, kThreads, kShared };  // The coarsest of which there is one for each rank.
  Unit unit = Unit::kCores;
  std::vector<std::vector<int>> cpus;  // By rank.
  std::vector<int> far_ranks;          // Those with no CPU on a NUMA node of their home.
};

// Shares out all of `granted`. A rank's home is the CPUs that its GPUs are attached to; none if any will do.
CorePlan plan_cores(const Machine& machine, const std::vector<int>& granted,
                    const std::vector<std::vector<int>>& homes);

std::vector<int> all_cpus(const Machine& machine);

// The NUMA nodes of these CPUs.
std::vector<int> numa_nodes_of(const Machine& machine, const std::vector<int>& cpus);

// Between the nearest two of these nodes.
int numa_distance(const Machine& machine, const std::vector<int>& from, const std::vector<int>& to);

}  // namespace dlrun
