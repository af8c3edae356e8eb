// Where each rank of a node runs: its GPU, and the cores, memory and network adapters beside it.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

struct Gpu {
  int index = 0;    // Among the GPUs that the node's ranks were granted, in the order in which they see them.
  std::string pci;  // Such as "0000:c1:00.0". Empty where it cannot be known.
};

// Numbers are the operating system's. An empty `cpus` or `numa` leaves the rank's as they are.
struct Placement {
  std::vector<Gpu> gpus;
  std::vector<int> cpus;
  std::vector<int> numa;
  std::vector<std::string> nics;
  Environment visibility;           // CUDA_VISIBLE_DEVICES or its kin, where they must change.
  bool sees_only_its_gpus = false;  // So it numbers them from 0.

  // Those that are known.
  std::vector<std::string> gpu_addresses() const {
    std::vector<std::string> addresses;
    for (const Gpu& gpu : gpus) {
      if (!gpu.pci.empty()) addresses.push_back(gpu.pci);
    }
    return addresses;
  }
};

struct NodePlacement {
  std::vector<Placement> ranks;  // By local rank.
  std::vector<std::string> notices;
};

// A node as the launcher finds it.
struct NodeRequest {
  Options options;
  Environment environment;
  bool imagined = false;          // For --dry-run: options.topology is the machine, whole, whatever this one has.
  bool leave_cpus = false;        // Whoever started us has bound each rank already.
  bool sharing_was_said = false;  // The user has been told of any more ranks than GPUs.
  std::string host;               // For messages. Empty for this machine's own name.
  std::string root;               // Put before /proc, /sys and /dev.
  std::string nvml_library = "libnvidia-ml.so.1";
  Duration patience = std::chrono::seconds(20);  // With hwloc and NVML.
};

// How many GPUs the ranks may use. Loads no topology for the live machine.
int count_gpus(const NodeRequest& request);

// Reads the machine once, in a confined child where that could crash or hang, and plans `rank_count` ranks within
// this process's CPUs. With bind=none it loads no topology.
NodePlacement place_node(const NodeRequest& request, int rank_count);

// Binds the calling process. For a task or a forked child, just before exec. Throws if the kernel refuses.
void apply_placement(const Placement& placement);

}  // namespace dlrun
