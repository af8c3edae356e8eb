// The binding plan as functions of values. read_node gathers the values, once per node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/placement.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun {

struct NodeFindings {
  GpuInventory inventory;
  VisibleGpus visible;    // To the node's ranks together.
  Machine machine;        // Empty where nothing is to be bound.
  std::vector<int> cpus;  // To share out. None leaves each rank's as they are.
  std::vector<int> numa;  // Whose memory may be preferred.
};

// Loads hwloc and perhaps NVML, so this belongs in a confined child. `cpus` and `numa` are what the ranks may use.
NodeFindings read_node(const NodeRequest& request, const std::vector<int>& cpus, std::vector<int> numa);

// Small records, to cross from one process to another.
std::string encode(const NodeFindings& findings);
std::string encode(const Placement& placement);
std::string encode(const NodePlacement& node);
NodeFindings decode_findings(std::string_view record);
Placement decode_placement(std::string_view record);
NodePlacement decode_node_placement(std::string_view record);

// Plans ranks that all see the same GPUs. With bind=strict these three throw where they would fall back.
NodePlacement plan_node(const NodeRequest& request, const NodeFindings& findings, int rank_count);

// The second half of that, for ranks that have their GPUs already.
void place_beside_gpus(const NodeRequest& request, const NodeFindings& findings, NodePlacement& node);

// Plans just one task of a Slurm step. Slurm may show it fewer GPUs than the step has, and only the task knows which.
NodePlacement plan_task(const NodeRequest& request, NodeFindings findings, const VisibleGpus& seen, int local_rank,
                        int rank_count);

// The GPUs of a step, for a slurmstepd that can open all those of its job.
VisibleGpus step_gpus(const GpuInventory& inventory, const Environment& environment);

// Throws with bind=strict. Otherwise returns the notice.
std::string fall_back(const Options& options, std::string_view problem, std::string_view remedy);

struct CorePlan {
  enum class Unit { kCores, kThreads, kShared };  // The coarsest of which there is one for each rank.
  Unit unit = Unit::kCores;
  std::vector<std::vector<int>> cpus;  // By rank.
  std::vector<int> far_ranks;          // Those with no CPU on a NUMA node of their home.
};

// Shares out all of `granted`. A rank's home is the CPUs that its GPUs are attached to; none if any will do.
CorePlan plan_cores(const Machine& machine, const std::vector<int>& granted,
                    const std::vector<std::vector<int>>& homes);

// The names of the nearest adapters, for each entry of `gpus`. Entries with the same nearest adapters split them.
std::vector<std::vector<std::string>> plan_nics(const Machine& machine, const std::vector<const PciDevice*>& gpus);

std::vector<int> all_cpus(const Machine& machine);

// The NUMA nodes of these CPUs.
std::vector<int> numa_nodes_of(const Machine& machine, const std::vector<int>& cpus);

// Between the nearest two of these nodes.
int numa_distance(const Machine& machine, const std::vector<int>& from, const std::vector<int>& to);

}  // namespace dlrun
