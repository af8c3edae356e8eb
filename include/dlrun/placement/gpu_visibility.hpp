// Which GPUs a process sees, and in which order. Device minors, PCI addresses and the runtime's indexes all differ:
// the runtime counts the GPUs whose device files it may open, and a visibility variable then picks among those.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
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

// For a machine whose driver cannot be asked.
GpuInventory imagine_gpu_inventory(const Machine& machine);

// Those that no device cgroup denies to this process. Opens none, as that would start it up.
std::vector<InstalledGpu> permitted_gpus(const GpuInventory& inventory);

// More for pci_by_name. None if the library cannot be used. A sick driver hangs this, so it belongs in a confined
// child.
std::map<std::string, std::string> ask_nvml_for_names(const std::string& library);

struct VisibleGpu {
  std::string name;  // Selects it in `variable`.
  std::string pci;   // Empty where it cannot be known.

  bool is_mig() const { return name.starts_with("MIG-"); }
};

struct VisibleGpus {
  std::vector<VisibleGpu> gpus;  // cuda:0 first.
  std::string variable;          // The one to narrow, to show a rank fewer.
  std::string notice;            // About entries that the runtime will drop.

  // Whether a UUID or MIG name is still without an address.
  bool need_nvml() const;
};

// What this process would see with `environment`. Without a driver, a variable is taken at its word.
VisibleGpus visible_gpus(const GpuInventory& inventory, const Environment& environment);

// The visibility variables among `environment`.
Environment visibility_variables(const Environment& environment);

}  // namespace dlrun
