// The driver's GPUs, and whether CUDA numbers them as we do.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "doctor/finding.hpp"

namespace dlrun::doctor {

struct CudaView {
  enum class State { kLeftOut, kNoLibrary, kFailed, kWorks };
  State state = State::kLeftOut;
  std::string error;
  std::string version;                 // The newest CUDA that the driver serves.
  std::vector<std::string> addresses;  // By ordinal.
  std::vector<std::pair<int, int>> without_peer_access;
};

// Starts the driver, which then never reads its variables again and may hang, so this belongs in a child.
CudaView ask_cuda(const std::string& library);

Findings check_driver(const GpuInventory& inventory, const Machine& machine);

Findings check_cuda(const VisibleGpus& ours, const CudaView& cuda);

// Asks and checks CUDA in a child, with the GPUs that a rank with this environment would see.
Findings examine_cuda(const GpuInventory& inventory, Environment environment, const std::string& library,
                      Duration timeout);

}  // namespace dlrun::doctor
