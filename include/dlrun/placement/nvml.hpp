// Asks NVIDIA's management library for the GPUs, and for the addresses of their UUIDs and MIG instances.
#pragma once

#include <string>

#include "dlrun/placement/gpu_inventory.hpp"

namespace dlrun {

// Those that this process may open, by address. None if the library cannot be used. A sick driver hangs this, so it
// belongs in a child of run_unprivileged.
GpuInventory ask_nvml_for_gpus(const std::string& library);

}  // namespace dlrun
