// Reads the visibility variables as CUDA and ROCm do.
#include "dlrun/placement/gpu_visibility.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr const char* kCuda = "CUDA_VISIBLE_DEVICES";
constexpr const char* kHip = "HIP_VISIBLE_DEVICES";
constexpr const char* kRocr = "ROCR_VISIBLE_DEVICES";

bool is_uuid(std::string_view name) { return name.starts_with("GPU-") || name.starts_with("MIG-"); }

// A UUID may be cut short while it stays unique. "MIG-GPU-UUID/1/0" is the older way to name an instance.
std::string address_of_name(const GpuInventory& inventory, std::string_view name) {
  if (name.starts_with("MIG-GPU-")) name = name.substr(0, name.find('/')).substr(4);
  std::vector<std::string> matches;
  for (const auto& [uuid, pci] : inventory.pci_by_name) {
    if (uuid.starts_with(name)) matches.push_back(pci);
  }
  return matches.size() == 1 ? matches[0] : "";
}

// The runtimes stop at the first entry that names no GPU, which is why "-1" hides them all.
void narrow(VisibleGpus& visible, const GpuInventory& inventory, const char* variable, const std::string& value) {
  const std::vector<VisibleGpu> before = std::exchange(visible.gpus, {});
  visible.variable = variable;
  for (const auto entry : split(value, ',')) {
    const std::string name(trim(entry));
    const auto index = parse_number(name);
    if (is_uuid(name)) {
      visible.gpus.push_back({name, address_of_name(inventory, name)});
    } else if (index && inventory.gpus.empty()) {
      visible.gpus.push_back({name, ""});
    } else if (index && *index < std::ssize(before)) {
      visible.gpus.push_back({name, before[*index].pci});
    } else {
      if (index || (!visible.gpus.empty() && !name.empty())) {
        visible.notice = fmt::format("{} holds {}, which is none of the {} here, so the list ends before it", variable,
                                     quote(name), counted(before.size(), "GPU"));
      }
      return;
    }
  }
}

// Among GPUs of one model, CUDA's fastest-first order is that of their addresses.
bool order_is_known(const std::vector<InstalledGpu>& gpus, const Environment& environment) {
  return lookup(environment, "CUDA_DEVICE_ORDER").value_or("PCI_BUS_ID") == "PCI_BUS_ID" ||
         std::all_of(gpus.begin(), gpus.end(), [&](const auto& gpu) { return gpu.model == gpus[0].model; });
}

}  // namespace

std::vector<InstalledGpu> permitted_gpus(const GpuInventory& inventory) {
  // Before its first use a machine may have no device files; the runtime then makes them. A container has just its own.
  const auto exists = [](const InstalledGpu& gpu) { return ::access(gpu.device_file.c_str(), F_OK) == 0; };
  const bool has_files = std::any_of(inventory.gpus.begin(), inventory.gpus.end(), exists);
  std::vector<InstalledGpu> gpus;
  for (const InstalledGpu& gpu : inventory.gpus) {
    if (gpu.device_file.empty() || ::access(gpu.device_file.c_str(), R_OK | W_OK) == 0 ||
        (errno == ENOENT && !has_files && !inventory.amd)) {
      gpus.push_back(gpu);
    }
  }
  return gpus;
}

bool VisibleGpus::need_nvml() const {
  return std::any_of(gpus.begin(), gpus.end(), [](const auto& gpu) { return gpu.pci.empty() && is_uuid(gpu.name); });
}

VisibleGpus visible_gpus(const GpuInventory& inventory, const Environment& environment) {
  const auto permitted = permitted_gpus(inventory);
  const bool is_ordered = order_is_known(permitted, environment);
  VisibleGpus visible{.variable = inventory.amd ? kRocr : kCuda};
  for (const InstalledGpu& gpu : permitted) {
    visible.gpus.push_back({std::to_string(visible.gpus.size()), is_ordered ? gpu.pci : ""});
  }
  const auto apply = [&](const char* variable) {
    const auto found = environment.find(variable);
    if (found != environment.end()) narrow(visible, inventory, variable, found->second);
    return found != environment.end();
  };
  // HIP picks among what ROCr has left, and takes CUDA's variable for want of its own.
  const bool may_be_amd = inventory.amd || inventory.gpus.empty();
  if (may_be_amd) apply(kRocr);
  const char* const second = may_be_amd && environment.contains(kHip) ? kHip : kCuda;
  // Slurm and many scripts give both variables one list. Applied twice, "2,3" would leave no GPU.
  const auto list = lookup(environment, kRocr);
  if (inventory.amd && list && list == lookup(environment, second)) {
    std::vector<std::string> positions;
    while (positions.size() < visible.gpus.size()) positions.push_back(std::to_string(positions.size()));
    const std::string corrected = join(positions, ",");
    if (corrected != list) visible.corrections[second] = corrected;
    narrow(visible, inventory, second, corrected);
  } else {
    apply(second);
  }
  return visible;
}

Environment visibility_variables(const Environment& environment) {
  Environment variables;
  for (const char* name : {kCuda, kHip, kRocr}) {
    if (const auto value = lookup(environment, name)) variables[name] = *value;
  }
  return variables;
}

}  // namespace dlrun
