// The GPUs that a driver has taken on. Asking the driver leaves out a BMC's display and NVSwitches.
#include "dlrun/placement/gpu_inventory.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "dlrun/base/kernel_files.hpp"

namespace dlrun {
namespace {

constexpr unsigned kNvidiaVendor = 0x10de;
constexpr unsigned kAmdVendor = 0x1002;

// Directories are named by PCI address, so their order is that of CUDA_DEVICE_ORDER=PCI_BUS_ID.
GpuInventory read_nvidia(const std::string& root) {
  GpuInventory inventory;
  const std::string directory = root + "/proc/driver/nvidia/gpus/";
  for (const auto& pci : directory_entries(directory)) {
    const std::string information = file_text(directory + pci + "/information");
    const auto minor = parse_number(field(information, "Device Minor:"));
    if (!minor || field(information, "GPU Excluded:") == "Yes") continue;
    inventory.gpus.push_back({pci, fmt::format("{}/dev/nvidia{}", root, *minor), field(information, "Model:")});
    // Until a GPU has been started up, question marks stand for its UUID.
    const std::string uuid = field(information, "GPU UUID:");
    if (!uuid.empty() && uuid.find('?') == std::string::npos) inventory.pci_by_name[uuid] = pci;
  }
  return inventory;
}

// ROCm counts in the order of the kernel's compute nodes, among which are the CPUs.
GpuInventory read_amd(const std::string& root) {
  GpuInventory inventory{.amd = true};
  const std::string directory = root + "/sys/class/kfd/kfd/topology/nodes/";
  const std::size_t count = directory_entries(directory).size();
  for (std::size_t node = 0; node < count; ++node) {
    const std::string properties = file_text(fmt::format("{}{}/properties", directory, node));
    const auto property = [&](std::string_view name) {
      return std::strtoull(field(properties, fmt::format("{} ", name)).c_str(), nullptr, 10);
    };
    if (property("simd_count") == 0) continue;
    // In place of the function, the location holds the number of a partition.
    const auto location = property("location_id");
    const auto pci = format_pci_address(property("domain"), (location >> 8U) & 0xffU, (location >> 3U) & 0x1fU, 0);
    inventory.gpus.push_back({pci, fmt::format("{}/dev/dri/renderD{}", root, property("drm_render_minor"))});
    inventory.pci_by_name[fmt::format("GPU-{:016x}", property("unique_id"))] = pci;
  }
  return inventory;
}

}  // namespace

// NVIDIA comes first: beside it, an AMD GPU is most likely a part of the processor.
GpuInventory read_gpu_inventory(const std::string& root) {
  GpuInventory nvidia = read_nvidia(root);
  if (!nvidia.gpus.empty()) return nvidia;
  GpuInventory amd = read_amd(root);
  return amd.gpus.empty() ? GpuInventory() : amd;
}

GpuInventory gpu_inventory_of_topology(const Machine& machine) {
  for (const unsigned vendor : {kNvidiaVendor, kAmdVendor}) {
    GpuInventory inventory{.amd = vendor == kAmdVendor};
    for (const PciDevice& device : machine.accelerators) {
      if (device.vendor == vendor) inventory.gpus.push_back({device.address});
    }
    if (!inventory.gpus.empty()) return inventory;
  }
  return {};
}

}  // namespace dlrun
