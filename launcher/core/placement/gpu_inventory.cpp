// The GPUs that a driver has taken on. Asking the driver leaves out a BMC's display and NVSwitches.
#include "dlrun/placement/gpu_inventory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr unsigned kNvidiaVendor = 0x10de;
constexpr unsigned kAmdVendor = 0x1002;

// NVIDIA comes first: beside it, an AMD GPU is most likely a part of the processor.
template <typename Read>
GpuInventory first_vendor_with_gpus(Read read) {
  for (const unsigned vendor : {kNvidiaVendor, kAmdVendor}) {
    if (GpuInventory inventory = read(vendor); !inventory.gpus.empty()) return inventory;
  }
  return {};
}

// As ROCR_VISIBLE_DEVICES takes it.
std::string amd_uuid(unsigned long long unique_id) { return fmt::format("GPU-{:016x}", unique_id); }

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
    inventory.pci_by_name[amd_uuid(property("unique_id"))] = pci;
  }
  return inventory;
}

GpuInventory gpus_on_bus(const Machine& machine, unsigned vendor) {
  GpuInventory inventory{.amd = vendor == kAmdVendor};
  for (const PciDevice& device : machine.accelerators) {
    if (device.vendor != vendor) continue;
    // The model tells whether CUDA_DEVICE_ORDER matters, which it never does to ROCm.
    inventory.gpus.push_back({device.address, "", inventory.amd ? "" : fmt::format("{:04x}", device.device_id)});
  }
  return inventory;
}

// Ranks count under CUDA_DEVICE_ORDER=PCI_BUS_ID, however NVML and CUDA numbered the GPUs for lstopo.
GpuInventory gpus_of_nvml(std::vector<GpuOsDevice> devices) {
  GpuInventory inventory;
  const auto is_located = [](const GpuOsDevice& device) { return !device.pci.empty(); };
  if (std::ranges::all_of(devices, is_located)) std::ranges::sort(devices, {}, &GpuOsDevice::pci);
  for (const GpuOsDevice& device : devices) {
    inventory.gpus.push_back({device.pci, "", device.model});
    if (!device.uuid.empty()) inventory.pci_by_name[device.uuid] = device.pci;
  }
  return inventory;
}

// Each partition is a GPU to ROCm. hwloc writes a unique id without its leading zeros.
GpuInventory gpus_of_rsmi(const std::vector<GpuOsDevice>& devices) {
  GpuInventory inventory{.amd = true};
  for (const GpuOsDevice& device : devices) {
    inventory.gpus.push_back({device.pci});
    if (device.uuid.empty()) continue;
    inventory.pci_by_name[amd_uuid(std::strtoull(device.uuid.c_str(), nullptr, 16))] = device.pci;
  }
  return inventory;
}

}  // namespace

GpuInventory read_gpu_inventory(const std::string& root) {
  return first_vendor_with_gpus(
      [&](unsigned vendor) { return vendor == kNvidiaVendor ? read_nvidia(root) : read_amd(root); });
}

GpuInventory gpu_inventory_of_topology(const Machine& machine) {
  return first_vendor_with_gpus([&](unsigned vendor) { return gpus_on_bus(machine, vendor); });
}

GpuInventory gpu_inventory_of_file(const TopologyFile& file) {
  return first_vendor_with_gpus([&](unsigned vendor) {
    const GpuInventory listed = vendor == kNvidiaVendor ? gpus_of_nvml(file.nvml) : gpus_of_rsmi(file.rsmi);
    return listed.gpus.empty() ? gpus_on_bus(file.machine, vendor) : listed;
  });
}

}  // namespace dlrun
