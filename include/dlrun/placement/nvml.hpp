// Asks NVIDIA's management library for the addresses of GPUs and MIG instances.
#pragma once

#include <map>
#include <string>

namespace dlrun {

// More for GpuInventory::pci_by_name. None if the library cannot be used. A sick driver hangs this, so it belongs in a
// child of run_unprivileged.
std::map<std::string, std::string> ask_nvml_for_names(const std::string& library);

}  // namespace dlrun
