// Where each rank of a node runs: its GPU, and the cores, memory and network adapters beside it.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"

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

}  // namespace dlrun
