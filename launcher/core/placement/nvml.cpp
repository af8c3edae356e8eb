// NVML, loaded at run time, for what the driver's files do not give. The few declarations that it takes
// are part of its stable binary interface, so no header is needed.
#include "dlrun/placement/nvml.hpp"

#include "dlrun/placement/machine.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <vector>

namespace dlrun {
namespace {

using Device = void*;

struct PciInfo {
  std::array<char, 16> short_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

// Whether the library has the function, and it succeeded. Older drivers lack those for MIG.
template <typename... Args>
bool call(void* library, const char* name, Args... args) {
  const auto function = reinterpret_cast<int (*)(Args...)>(::dlsym(library, name));
  return function != nullptr && function(args...) == 0;
}

// The GPU itself, then its MIG instances.
std::vector<Device> with_instances(void* nvml, Device gpu) {
  std::vector<Device> devices{gpu};
  unsigned slots = 0;
  call(nvml, "nvmlDeviceGetMaxMigDeviceCount", gpu, &slots);
  for (unsigned slot = 0; slot < slots; ++slot) {
    Device instance = nullptr;
    if (call(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", gpu, slot, &instance)) devices.push_back(instance);
  }
  return devices;
}

}  // namespace

GpuInventory ask_nvml_for_gpus(const std::string& library) {
  void* nvml = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  unsigned count = 0;
  if (nvml == nullptr || !call(nvml, "nvmlInit_v2") || !call(nvml, "nvmlDeviceGetCount_v2", &count)) return {};
  GpuInventory inventory;
  for (unsigned index = 0; index < count; ++index) {
    Device gpu = nullptr;
    PciInfo pci{};
    if (!call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &gpu)) continue;  // Another job's.
    if (!call(nvml, "nvmlDeviceGetPciInfo_v3", gpu, &pci)) continue;
    const std::string address = format_pci_address(pci.domain, pci.bus, pci.device, 0);
    inventory.gpus.push_back({.pci = address, .model = std::to_string(pci.device_id)});
    for (Device device : with_instances(nvml, gpu)) {
      std::array<char, 128> uuid{};
      if (call(nvml, "nvmlDeviceGetUUID", device, uuid.data(), static_cast<unsigned>(uuid.size() - 1))) {
        inventory.pci_by_name[uuid.data()] = address;
      }
    }
  }
  call(nvml, "nvmlShutdown");
  std::ranges::sort(inventory.gpus, {}, &InstalledGpu::pci);
  return inventory;
}

}  // namespace dlrun
