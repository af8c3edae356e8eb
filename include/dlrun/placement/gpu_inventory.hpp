// The GPUs that a machine has, in its runtime's order.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dlrun/placement/machine.hpp"

namespace dlrun {

struct InstalledGpu {
  std::string pci;
  std::string device_file;  // Empty for the GPU of an imagined machine.
  std::string model;
};

struct GpuInventory {
  bool amd = false;
  std::vector<InstalledGpu> gpus;                  // In the runtime's order. None without a driver.
  std::map<std::string, std::string> pci_by_name;  // By UUID, of GPUs and of MIG instances.
};

// From the driver's files below `root`.
GpuInventory read_gpu_inventory(const std::string& root);

// The GPUs on the PCI bus, by address, whether or not a driver has them.
GpuInventory gpu_inventory_of_topology(const Machine& machine);

// What read_gpu_inventory would give on the file's machine. The bus stands in where the file has no OS devices.
GpuInventory gpu_inventory_of_file(const TopologyFile& file);

}  // namespace dlrun
