// Slurm's idea of a node's GPUs, against the driver's and hwloc's.
#include <algorithm>
#include <map>

#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {
namespace {

struct ListedGpus {
  std::map<std::string, std::string> cores_by_file;
  bool is_detected = false;  // Slurm asks the driver, and drains a node on which gres.conf disagrees.
  bool has_instances = false;
};

ListedGpus listed_gpus(const SlurmNode& node, const std::vector<ConfigLine>& gres_conf) {
  ListedGpus listed;
  std::string detection;
  for (const ConfigLine& line : gres_conf) {
    const Record record = Record::from_words(line.text);
    const bool is_for_all = record["NodeName"].empty();
    if (!is_for_all && std::ranges::count(record.list("NodeName"), node.name) == 0) continue;
    if (!record["AutoDetect"].empty() && (!is_for_all || detection.empty())) detection = record["AutoDetect"];
    if (record["Name"] != "gpu") continue;
    listed.has_instances |= !record["MultipleFiles"].empty();
    for (const auto& file : record.list("File")) listed.cores_by_file[file] = record["Cores"];
  }
  listed.is_detected = !detection.empty() && detection != "off";
  return listed;
}

// In Slurm's numbers, which are hwloc's logical ones. None where the GPU cannot be located.
std::vector<int> near_cores(const Machine& machine, const std::string& pci) {
  const auto device = std::ranges::find(machine.accelerators, pci, &PciDevice::address);
  std::vector<int> cores;
  for (int i = 0; device != machine.accelerators.end() && i < std::ssize(machine.cores); ++i) {
    if (!common(machine.cores[i].cpus, device->cpus).empty()) cores.push_back(i);
  }
  return cores;
}

// Slurm takes only whole sockets in Cores=.
std::vector<int> whole_sockets(const std::vector<int>& cores, const SlurmNode& node, const Machine& machine) {
  const int size = std::max(node.cores_per_socket, 1);
  std::vector<int> result;
  for (int i = 0; i < std::ssize(machine.cores); ++i) {
    if (std::ranges::any_of(cores, [&](int core) { return core / size == i / size; })) result.push_back(i);
  }
  return result;
}

Findings check_count(const SlurmNode& node, const ListedGpus& listed, const GpuInventory& inventory) {
  const auto installed = static_cast<int>(inventory.gpus.size());
  const bool may_count_instances = listed.is_detected || listed.has_instances;
  if (node.gpus == installed || (node.gpus > installed && may_count_instances)) return {};
  const std::string message = fmt::format("Slurm has {} here, and the driver {}", counted(node.gpus, "GPU"), installed);
  const std::string correct = fmt::format("write Gres=gpu:{} in slurm.conf, and list them in gres.conf", installed);
  if (node.gpus < installed) return {warning(message, correct)};
  return {fault(message, "look for a lost GPU in the kernel's log, or " + correct)};
}

Findings check_files(const SlurmNode& node, const ListedGpus& listed, const GpuInventory& inventory,
                     const Machine& machine) {
  std::vector<std::string> earlier_children;
  std::vector<std::string> misplaced;
  std::vector<std::string> corrections;
  for (const auto& [file, cores] : listed.cores_by_file) {
    const auto gpu = std::ranges::find(inventory.gpus, file, &InstalledGpu::device_file);
    if (gpu == inventory.gpus.end()) {
      earlier_children.push_back(file);
      continue;
    }
    const auto near = near_cores(machine, gpu->pci);
    const auto sockets = whole_sockets(near, node, machine);
    const auto given = parse_ranges(cores, kMaxCpu).value_or(std::vector<int>());
    const auto is_near = [&](int core) { return holds(near, core); };
    const auto is_on_its_socket = [&](int core) { return holds(sockets, core); };
    const bool is_right = std::ranges::any_of(given, is_near) && std::ranges::all_of(given, is_on_its_socket);
    const bool needs_none = listed.is_detected || sockets.size() == machine.cores.size();
    if (near.empty() || is_right || (cores.empty() && needs_none)) continue;
    if (!cores.empty()) misplaced.push_back(fmt::format("{} ({}) Cores={}", file, gpu->pci, cores));
    corrections.push_back(fmt::format("File={} Cores={}", file, format_ranges(sockets)));
  }
  Findings findings;
  if (!earlier_children.empty()) {
    std::vector<std::string> files;
    for (const InstalledGpu& gpu : inventory.gpus) files.push_back(gpu.device_file);
    std::ranges::sort(files);
    findings.push_back(
        fault(fmt::format("gres.conf lists {}, but the driver has no GPU there", fold_hosts(earlier_children)),
              fmt::format("write File={} in gres.conf", fold_hosts(files))));
  }
  const std::string fix = fmt::format("use AutoDetect={} in gres.conf, or give each its line: {}",
                                      inventory.amd ? "rsmi" : "nvml", join(corrections, "; "));
  if (!misplaced.empty()) {
    findings.push_back(fault("gres.conf gives cores that are not beside the GPU: " + join(misplaced, ", "), fix));
  } else if (!corrections.empty()) {
    findings.push_back(
        warning("gres.conf has no Cores=, so a job on part of the node may get cores far from its GPUs", fix));
  }
  return findings;
}

}  // namespace

Findings check_gres(const SlurmNode& node, const std::vector<ConfigLine>& gres_conf, const GpuInventory& inventory,
                    const Machine& machine) {
  if (inventory.gpus.empty()) {
    if (node.gpus == 0) return {ok("neither Slurm nor a driver has a GPU here")};
    const std::string message =
        fmt::format("Slurm has {} here, but no driver of NVIDIA's or AMD's has any", counted(node.gpus, "GPU"));
    const std::string fix = "load the driver, or take the node's Gres out of slurm.conf";
    const bool are_on_the_bus =
        !gpu_inventory_of_topology(machine).gpus.empty();  // Or else they may be another maker's.
    return {are_on_the_bus ? fault(message, fix) : warning(message, fix)};
  }
  const ListedGpus listed = listed_gpus(node, gres_conf);
  Findings findings = check_count(node, listed, inventory);
  for (Finding& finding : check_files(node, listed, inventory, machine)) findings.push_back(std::move(finding));
  if (!findings.empty()) return findings;
  if (listed.is_detected) return {ok(fmt::format("Slurm detects its {} itself", counted(node.gpus, "GPU")))};
  if (listed.cores_by_file.empty()) return {skipped("Slurm's count of GPUs fits, but no gres.conf here has a File=")};
  return {ok(fmt::format("gres.conf matches the machine's {}", counted(inventory.gpus.size(), "GPU")))};
}

}  // namespace dlrun::doctor
