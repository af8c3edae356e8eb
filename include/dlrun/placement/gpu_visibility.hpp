// Which GPUs a process sees, and in which order. Device minors, PCI addresses and the runtime's indexes all differ:
// the runtime counts the GPUs whose device files it may open, and a visibility variable then picks among those.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/placement/gpu_inventory.hpp"

namespace dlrun {

// Those that no device cgroup denies to this process. Opens none, as that would start it up.
std::vector<InstalledGpu> permitted_gpus(const GpuInventory& inventory);

struct VisibleGpu {
  std::string name;  // Selects it in `variable`.
  std::string pci;   // Empty where it cannot be known.

  bool is_mig() const { return name.starts_with("MIG-"); }
};

struct VisibleGpus {
  std::vector<VisibleGpu> gpus;  // cuda:0 first.
  std::string variable;          // The one to narrow, to show a rank fewer.
  std::string notice;            // About entries that the runtime will drop, or that a topology file lacks.
  Environment corrections;       // What a process needs, beyond its own variables, to see these.

  // Whether a UUID or MIG name is still without an address.
  bool need_nvml() const;
};

// What this process would see with `environment`. Without a driver, a variable is taken at its word.
VisibleGpus visible_gpus(const GpuInventory& inventory, const Environment& environment);

// The visibility variables among `environment`.
Environment visibility_variables(const Environment& environment);

}  // namespace dlrun
