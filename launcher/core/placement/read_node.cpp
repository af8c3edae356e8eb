// Reads what planning needs from a node, and no more than that.
#include "dlrun/placement/read_node.hpp"

#include <unistd.h>

#include "dlrun/job/placement.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/placement/core_plan.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/nvml.hpp"
#include "dlrun/placement/plan_node.hpp"
#include "dlrun/placement/records.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxRecordSize = 64 << 20;

NodeFindings find_gpus(const NodeRequest& request, GpuInventory inventory) {
  VisibleGpus visible = visible_gpus(inventory, request.environment);
  return {.inventory = std::move(inventory), .visible = std::move(visible)};
}

// No file has the names of MIG instances, and many have no UUIDs. This machine's NVML does not know them either.
void note_names_missing_from_file(NodeFindings& findings) {
  VisibleGpus& visible = findings.visible;
  if (findings.inventory.gpus.empty() || !visible.need_nvml()) return;
  if (!visible.notice.empty()) visible.notice += "; also, ";
  visible.notice += fmt::format(
      "the file does not say which GPU each UUID or MIG name in {} is, so a run there may place ranks differently; "
      "to see where, give their GPUs' indexes",
      visible.variable);
}

NodeFindings read_node_from_file(const NodeRequest& request) {
  TopologyFile file = load_topology_file(request.options.topology);
  NodeFindings findings = find_gpus(request, gpu_inventory_of_file(file));
  if (request.options.bind == Bind::kNone) return findings;
  note_names_missing_from_file(findings);
  findings.machine = std::move(file.machine);
  findings.cpus = all_cpus(findings.machine);
  findings.numa = numa_nodes_of(findings.machine, findings.cpus);
  return findings;
}

NodeFindings find_node(const NodeRequest& request) {
  if (request.from_file_only) return read_node_from_file(request);
  return read_node(request, request.leave_cpus ? std::vector<int>() : own_cpus(), own_numa_nodes(request.root));
}

// Then counting the GPUs loads no library.
bool has_driver_files(const NodeRequest& request) { return !read_gpu_inventory(request.root).gpus.empty(); }

// NVML works through one of these devices, the second on WSL2. Without them it cannot hang, and needs no child.
bool may_hide_driver_files(const NodeRequest& request) {
  const auto exists = [&](const char* path) { return ::access((request.root + path).c_str(), F_OK) == 0; };
  return (exists("/dev/nvidiactl") || exists("/dev/dxg")) && !has_driver_files(request);
}

std::string read_in_child(const NodeRequest& request, const std::function<std::string()>& work) {
  const std::string& file = request.options.topology;
  const std::string what =
      file.empty() ? fmt::format("reading the topology and GPU driver of this machine ({}=none does without)",
                                 request.options.flag("bind"))
                   : "reading the topology file " + quote(file);
  return run_unprivileged(what, {std::nullopt, request.timeout, kMaxRecordSize}, work);
}

}  // namespace

GpuInventory find_gpu_inventory(const NodeRequest& request) {
  const GpuInventory from_files = read_gpu_inventory(request.root);
  return from_files.gpus.empty() ? ask_nvml_for_gpus(request.nvml_library) : from_files;
}

NodeFindings read_node(const NodeRequest& request, const std::vector<int>& cpus, std::vector<int> numa) {
  NodeFindings findings = find_gpus(request, find_gpu_inventory(request));
  if (request.options.bind == Bind::kNone) return findings;
  const bool has_gpus = !findings.inventory.gpus.empty() && !findings.visible.gpus.empty();
  if (has_gpus && !findings.inventory.amd && findings.visible.need_nvml()) {
    findings.inventory.pci_by_name.merge(ask_nvml_for_gpus(request.nvml_library).pci_by_name);
    findings.visible = visible_gpus(findings.inventory, request.environment);
  }
  if (!has_gpus && cpus.empty()) return findings;

  findings.machine = load_machine({.xml_file = request.options.topology, .with_devices = has_gpus});
  findings.cpus = common(cpus, all_cpus(findings.machine));
  findings.numa = std::move(numa);
  if (findings.cpus != cpus && !request.options.topology.empty()) {
    throw failure(
        "the topology file {} lacks some of this machine's CPUs ({}); ask your admin to write it anew, or give {}=none",
        quote(request.options.topology), format_ranges(cpus), request.options.flag("bind"));
  }
  return findings;
}

int count_gpus(const NodeRequest& request) {
  if (request.from_file_only) {
    return std::stoi(
        read_in_child(request, [&] { return std::to_string(read_node_from_file(request).visible.gpus.size()); }));
  }
  const auto count = [&] {
    return std::to_string(find_gpus(request, find_gpu_inventory(request)).visible.gpus.size());
  };
  return std::stoi(has_driver_files(request) ? count() : read_in_child(request, count));
}

NodePlacement place_node(const NodeRequest& request, int rank_count) {
  NodeRequest named = request;
  if (named.host.empty()) {
    named.host = request.from_file_only ? std::string(base_name(request.options.topology)) : local_host_name();
  }
  if (!request.from_file_only && request.options.bind == Bind::kNone && !may_hide_driver_files(request))
    return plan_node(named, read_node(request, {}, {}), rank_count);
  return decode_node_placement(
      read_in_child(request, [&] { return encode(plan_node(named, find_node(request), rank_count)); }));
}

}  // namespace dlrun
