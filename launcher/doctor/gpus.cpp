#include "doctor/gpus.hpp"

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/nvml.hpp"

namespace dlrun::doctor {
namespace {

constexpr const char* kOrder = "CUDA_DEVICE_ORDER";
constexpr const char* kMendDriver = "see what nvidia-smi and the kernel's log say; the node may need a reboot";

const char* fix_for(const std::string& error) {
  const auto is = [&](const char* name) { return error.find(name) != std::string::npos; };
  if (is("STUB_LIBRARY")) return "take the toolkit's stubs directory out of LD_LIBRARY_PATH";
  if (is("DRIVER_MISMATCH")) return "libcuda and the kernel's module are of different releases: reboot, or reinstall";
  if (is("SYSTEM_NOT_READY")) return "start nvidia-fabricmanager";
  return kMendDriver;
}

Finding check_ordinals(const VisibleGpus& ours, const CudaView& cuda) {
  const std::string fix =
      fmt::format("unset {} and {}; if it stays, run with bind=none and report it", kOrder, ours.variable);
  // Of MIG instances a process gets just one.
  if (ours.gpus.size() != cuda.addresses.size() && std::ranges::none_of(ours.gpus, &VisibleGpu::is_mig)) {
    return fault(fmt::format("CUDA has {}, but we count {}", counted(cuda.addresses.size(), "GPU"), ours.gpus.size()),
                 fmt::format("{}; with MIG, name the instances in {}", kMendDriver, ours.variable));
  }
  for (std::size_t i = 0; i < std::min(ours.gpus.size(), cuda.addresses.size()); ++i) {
    if (ours.gpus[i].pci.empty()) {
      return warning(fmt::format("we cannot tell where cuda:{} is, so its rank is not bound beside it", i), fix);
    }
    if (ours.gpus[i].pci == cuda.addresses[i]) continue;
    return fault(fmt::format("cuda:{} is {}, but we take it for {}, and would bind its rank there", i,
                             cuda.addresses[i], ours.gpus[i].pci),
                 fix);
  }
  return ok(fmt::format("the driver serves CUDA {}, and numbers {} as we do", cuda.version,
                        counted(cuda.addresses.size(), "GPU")));
}

Finding check_peers(const CudaView& cuda) {
  if (cuda.without_peer_access.empty()) return ok("every GPU has peer access to every other");
  std::vector<std::string> pairs;
  for (const auto& [a, b] : cuda.without_peer_access) pairs.push_back(fmt::format("{}-{}", a, b));
  return warning(
      fmt::format("these pairs of GPUs lack peer access, so NCCL copies through the host: {}", join(pairs, ", ")),
      "where nvidia-smi topo -m shows a link, look at the IOMMU, PCIe ACS and the fabric manager; "
      "some models and boards have none");
}

}  // namespace

Findings check_driver(const GpuInventory& inventory, const Machine& machine) {
  std::vector<std::string> unclaimed;
  const GpuInventory on_the_bus = gpu_inventory_of_topology(machine);
  for (const InstalledGpu& gpu : on_the_bus.gpus) {
    if (std::ranges::count(inventory.gpus, gpu.pci, &InstalledGpu::pci) == 0) unclaimed.push_back(gpu.pci);
  }
  if (!unclaimed.empty()) {
    return {warning("no driver offers these GPUs on the PCI bus: " + join(unclaimed, ", "),
                    "load the driver, and see the kernel's log if it is loaded")};
  }
  if (inventory.gpus.empty()) return {skipped("there is no GPU of NVIDIA's or AMD's, so CUDA was not asked")};
  return {
      ok(fmt::format("{}'s driver has {}", inventory.amd ? "AMD" : "NVIDIA", counted(inventory.gpus.size(), "GPU")))};
}

Findings check_cuda(const VisibleGpus& ours, const CudaView& cuda) {
  switch (cuda.state) {
    case CudaView::State::kLeftOut:
      return {skipped("the check of CUDA's ordinals and peer access is left out: this dlrun was built without cuda.h",
                      "build it where the CUDA toolkit is, or give CMake -DCUDA_INCLUDE_DIR=DIR")};
    case CudaView::State::kNoLibrary:
      return {fault("the kernel has the driver, but its library does not load: " + cuda.error,
                    "install the driver's libcuda; in a container, pass the GPUs in, as with apptainer --nv")};
    case CudaView::State::kFailed:
      return {fault("CUDA does not start: " + cuda.error, fix_for(cuda.error))};
    case CudaView::State::kWorks:
      break;
  }
  Findings findings{check_ordinals(ours, cuda)};
  if (cuda.addresses.size() > 1) findings.push_back(check_peers(cuda));
  return findings;
}

Findings examine_cuda(const GpuInventory& inventory, Environment environment, const std::string& library,
                      Duration timeout) {
  if (inventory.gpus.empty()) return {};
  if (inventory.amd) return {skipped("ROCm's ordinals and peer access are not checked")};
  if (!lookup(environment, kOrder)) environment[kOrder] = "PCI_BUS_ID";  // As for a rank.
  return in_child("asking CUDA", timeout, kMendDriver, [&]() -> Findings {
    for (const auto& [name, value] : environment) ::setenv(name.c_str(), value.c_str(), 1);
    GpuInventory named = inventory;
    if (visible_gpus(named, environment).need_nvml())
      named.pci_by_name.merge(ask_nvml_for_gpus("libnvidia-ml.so.1").pci_by_name);
    const VisibleGpus ours = visible_gpus(named, environment);
    if (!ours.gpus.empty()) return check_cuda(ours, ask_cuda(library));
    return {skipped("this process may use no GPU, so CUDA was not asked", "run it in a job that has the node's GPUs")};
  });
}

}  // namespace dlrun::doctor
