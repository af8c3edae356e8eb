// One Slurm task's part of a node's plan.
#pragma once

#include "dlrun/job/placement.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/read_node.hpp"

namespace dlrun {

// Plans just one task of a Slurm step. Slurm may show it fewer GPUs than the step has, and only the task knows which.
NodePlacement plan_task(const NodeRequest& request, NodeFindings findings, const VisibleGpus& seen, int local_rank,
                        int rank_count);

// The GPUs of a step, for a slurmstepd that can open all those of its job.
VisibleGpus step_gpus(const GpuInventory& inventory, const Environment& environment);

}  // namespace dlrun
