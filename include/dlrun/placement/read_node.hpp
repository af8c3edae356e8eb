// Reads from a node what the binding plan needs: its GPUs, its topology, and the CPUs that the ranks may use.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"
#include "dlrun/job/placement.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun {

// A node as the launcher finds it.
struct NodeRequest {
  Options options;
  Environment environment;
  bool from_file_only = false;    // For --dry-run: options.topology is the machine, whole, whatever this one has.
  bool leave_cpus = false;        // Whoever started us has bound each rank already.
  bool sharing_was_said = false;  // The user has been told of any more ranks than GPUs.
  std::string idle_advice;        // If set, fewer ranks than GPUs get a notice, which ends with this.
  std::string host;               // For messages. Empty for this machine's own name.
  std::string root;               // Put before /proc, /sys and /dev.
  std::string nvml_library = "libnvidia-ml.so.1";
  Duration timeout = std::chrono::seconds(20);  // With hwloc and NVML.
};

struct NodeFindings {
  GpuInventory inventory;
  VisibleGpus visible;    // To the node's ranks together.
  Machine machine;        // Empty where nothing is to be bound.
  std::vector<int> cpus;  // To share out. None leaves each rank's as they are.
  std::vector<int> numa;  // Whose memory may be preferred.
};

// From the driver's files or, where a sandbox such as gVisor, LXD or WSL2 hides those, from NVML. So this belongs in a
// child of run_unprivileged.
GpuInventory find_gpu_inventory(const NodeRequest& request);

// Loads hwloc and perhaps NVML, so this belongs in a child of run_unprivileged. `cpus` and `numa` are what the ranks
// may use.
NodeFindings read_node(const NodeRequest& request, const std::vector<int>& cpus, std::vector<int> numa);

// How many GPUs the ranks may use. Loads no topology for the live machine.
int count_gpus(const NodeRequest& request);

// Reads the machine once, in a child of run_unprivileged where that could crash or hang, and plans `rank_count` ranks
// within this process's CPUs. With bind=none it loads no topology.
NodePlacement place_node(const NodeRequest& request, int rank_count);

}  // namespace dlrun
