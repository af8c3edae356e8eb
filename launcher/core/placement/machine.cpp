// Reads a Machine from hwloc, which no other file uses.
#include "dlrun/placement/machine.hpp"

#include <hwloc.h>

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxXmlSize = std::size_t{16} << 20;
constexpr unsigned kDisplayClass = 0x03;
constexpr unsigned kAcceleratorClass = 0x12;
constexpr unsigned kSlingshotVendor = 0x17db;
constexpr unsigned kAtiVendor = 0x1002;
constexpr unsigned kAtiBmcDisplay = 0x515e;

Error bad_file(const std::string& file, std::string_view fault) {
  return usage_error("the topology file {} {}; write it anew with: lstopo --disallowed --of xml FILE", quote(file),
                     fault);
}

// hwloc's own parser knows no comments, and the one that does takes longer to load than the file.
std::string read_xml(const std::string& file) {
  auto text = read_file(file, kMaxXmlSize);
  if (!text) throw usage_error("{}", system_failure("read the topology file " + quote(file)).what());
  if (text->size() > kMaxXmlSize) throw bad_file(file, fmt::format("is larger than {} MiB", kMaxXmlSize >> 20));
  std::string& xml = *text;
  for (auto start = xml.find("<!--"); start != std::string::npos; start = xml.find("<!--", start)) {
    const auto end = xml.find("-->", start);
    xml.erase(start, end == std::string::npos ? end : xml.find('<', end) - start);
  }
  return *std::move(text);
}

void load_only_what_is_needed(hwloc_topology_t topology, const MachineSource& source) {
  // x86 would visit every CPU to learn what Linux has said already. The others start drivers.
  for (const char* component : {"x86", "pci", "opencl", "cuda", "nvml", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  unsigned long flags = source.with_forbidden_cpus ? HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED : 0;
#if HWLOC_API_VERSION >= 0x00020800
  flags |= HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS | HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS;
#endif
  hwloc_topology_set_flags(topology, flags);
  // In a file a device may hang off an L3 cache. On the live machine hwloc makes a group for it.
  hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  if (!source.xml_file.empty()) hwloc_topology_set_type_filter(topology, HWLOC_OBJ_L3CACHE, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (source.with_devices) hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
}

// Never destroyed: the process is about to end, which frees it sooner.
hwloc_topology_t load_topology(const MachineSource& source) {
  ::setenv("HWLOC_PLUGINS_PATH", "", 1);  // hwloc would load them all, with their libraries.
  // Each of these would put another machine in this one's place.
  for (const char* name : {"HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_COMPONENTS"}) ::unsetenv(name);
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw system_failure("start hwloc");
  load_only_what_is_needed(topology, source);
  if (source.xml_file.empty()) {
    if (hwloc_topology_load(topology) != 0) throw system_failure("read this machine with hwloc");
    return topology;
  }
  const std::string xml = read_xml(source.xml_file);
  if (hwloc_topology_set_xmlbuffer(topology, xml.c_str(), static_cast<int>(xml.size() + 1)) != 0 ||
      hwloc_topology_load(topology) != 0) {
    throw bad_file(source.xml_file, "is not XML that hwloc " HWLOC_VERSION " can read");
  }
  const int last_cpu = hwloc_bitmap_last(hwloc_get_root_obj(topology)->cpuset);  // -1 for none, and for no end.
  if (last_cpu < 0 || last_cpu > kMaxCpu) throw bad_file(source.xml_file, "has no CPUs, or too many");
  return topology;
}

std::vector<int> numbers(hwloc_const_bitmap_t set) {
  std::vector<int> result;
  for (int i = hwloc_bitmap_first(set); i >= 0 && i <= kMaxCpu; i = hwloc_bitmap_next(set, i)) result.push_back(i);
  return result;
}

std::vector<hwloc_obj_t> objects(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> result;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_obj_by_type(topology, type, object)) != nullptr;) {
    result.push_back(object);
  }
  return result;
}

// Memory without CPUs of its own (a GPU's, CXL) borrows those around it, and Linux numbers it after the rest.
hwloc_obj_t ordinary_memory(const std::vector<hwloc_obj_t>& nodes, int cpu) {
  hwloc_obj_t best = nullptr;
  for (hwloc_obj_t node : nodes) {
    if (hwloc_bitmap_isset(node->cpuset, cpu) && (best == nullptr || node->os_index < best->os_index)) best = node;
  }
  return best != nullptr ? best : nodes.at(0);
}

// The firmware's figures, where there are any. Leaving the package breaks ties, and stands in where there are none.
std::map<int, std::map<int, int>> read_distances(hwloc_topology_t topology, const std::map<int, hwloc_obj_t>& nodes) {
  hwloc_distances_s* matrix = nullptr;
  unsigned count = 1;
  hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix, HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  const auto package = [&](hwloc_obj_t node) {
    return hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, node);
  };
  std::map<int, std::map<int, int>> distances;
  for (const auto& [from, a] : nodes) {
    for (const auto& [to, b] : nodes) {
      hwloc_uint64_t there = 1;
      hwloc_uint64_t back = 1;
      if (matrix != nullptr) hwloc_distances_obj_pair_values(matrix, a, b, &there, &back);
      const int latency = static_cast<int>(std::clamp<hwloc_uint64_t>(there, 1, 1 << 20));
      distances[from][to] = a == b ? 0 : 2 * latency + (package(a) != package(b) ? 1 : 0);
    }
  }
  if (matrix != nullptr) hwloc_distances_release(topology, matrix);
  return distances;
}

void read_cores(hwloc_topology_t topology, Machine& machine) {
  const auto nodes = objects(topology, HWLOC_OBJ_NUMANODE);
  std::map<int, hwloc_obj_t> used_nodes;
  std::vector<bool> seen(kMaxCpu + 1);
  const auto add_core = [&](std::vector<int> cpus) {
    if (cpus.empty() || seen[cpus[0]]) return;
    for (const int cpu : cpus) seen[cpu] = true;
    hwloc_obj_t node = ordinary_memory(nodes, cpus[0]);
    used_nodes[static_cast<int>(node->os_index)] = node;
    machine.cores.push_back({std::move(cpus), static_cast<int>(node->os_index)});
  };
  for (hwloc_obj_t core : objects(topology, HWLOC_OBJ_CORE)) add_core(numbers(core->cpuset));
  for (const int cpu : numbers(hwloc_get_root_obj(topology)->cpuset)) add_core({cpu});  // Some machines show no cores.
  machine.numa_distances = read_distances(topology, used_nodes);
}

std::string pci_address_of(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  return format_pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

bool is_accelerator(hwloc_obj_t object) {
  if (object->type != HWLOC_OBJ_PCI_DEVICE) return false;
  const auto& pci = object->attr->pcidev;
  const unsigned base_class = pci.class_id >> 8U;
  const bool is_bmc_display = pci.vendor_id == kAtiVendor && pci.device_id == kAtiBmcDisplay;
  return (base_class == kDisplayClass || base_class == kAcceleratorClass) && !is_bmc_display;
}

PciDevice describe(hwloc_obj_t device) {
  const auto& pci = device->attr->pcidev;
  PciDevice result{.address = pci_address_of(device), .vendor = pci.vendor_id, .device_id = pci.device_id};
  for (hwloc_obj_t above = device->parent; above != nullptr && result.cpus.empty(); above = above->parent) {
    if (above->cpuset != nullptr) result.cpus = numbers(above->cpuset);
    if (above->type == HWLOC_OBJ_BRIDGE) result.bridges.insert(result.bridges.begin(), above->gp_index);
  }
  return result;
}

// An adapter that can do RDMA, by the name that NCCL and UCX know. Slingshot shows only its network interface.
const char* fast_nic_name(hwloc_obj_t device) {
  const bool is_slingshot = device->attr->pcidev.vendor_id == kSlingshotVendor;
  const auto wanted = is_slingshot ? HWLOC_OBJ_OSDEV_NETWORK : HWLOC_OBJ_OSDEV_OPENFABRICS;
  for (hwloc_obj_t child = device->io_first_child; child != nullptr; child = child->next_sibling) {
    if (child->type == HWLOC_OBJ_OS_DEVICE && child->attr->osdev.type == wanted) return child->name;
  }
  return nullptr;
}

void read_devices(hwloc_topology_t topology, Machine& machine) {
  const auto devices = objects(topology, HWLOC_OBJ_PCI_DEVICE);
  float fastest = 0;
  for (hwloc_obj_t device : devices) {
    if (fast_nic_name(device) != nullptr) fastest = std::max(fastest, device->attr->pcidev.linkspeed);
  }
  for (hwloc_obj_t device : devices) {
    const auto& pci = device->attr->pcidev;
    if (is_accelerator(device)) {
      machine.accelerators.push_back(describe(device));
    } else if (const char* name = fast_nic_name(device); name != nullptr && 3 * pci.linkspeed >= fastest) {
      // A management port may do RDMA too, but on a far narrower link.
      machine.nics.emplace_back(describe(device)).name = name;
    }
  }
  const auto by_address = [](const PciDevice& a, const PciDevice& b) { return a.address < b.address; };
  std::sort(machine.accelerators.begin(), machine.accelerators.end(), by_address);
  std::sort(machine.nics.begin(), machine.nics.end(), by_address);
}

Machine read_machine(hwloc_topology_t topology) {
  Machine machine;
  read_cores(topology, machine);
  read_devices(topology, machine);
  return machine;
}

// AMD's partitions report PCI functions that do not exist, and an older lstopo then puts them on the GPU's bridge.
std::string gpu_address_of(hwloc_obj_t os_device) {
  hwloc_obj_t parent = os_device->parent;
  if (parent->type == HWLOC_OBJ_PCI_DEVICE) return pci_address_of(parent);
  std::vector<hwloc_obj_t> beside;
  for (hwloc_obj_t child = parent->io_first_child; child != nullptr; child = child->next_sibling) {
    if (is_accelerator(child)) beside.push_back(child);
  }
  return beside.size() == 1 ? pci_address_of(beside[0]) : "";
}

// They go by name, because their type and subtype differ between hwloc's releases.
std::vector<GpuOsDevice> read_gpu_os_devices(hwloc_topology_t topology, std::string_view prefix, const char* uuid_key) {
  std::vector<GpuOsDevice> gpus;
  for (hwloc_obj_t device : objects(topology, HWLOC_OBJ_OS_DEVICE)) {
    const std::string_view name = device->name != nullptr ? device->name : "";
    const auto index = name.starts_with(prefix) ? parse_number(name.substr(prefix.size())) : std::nullopt;
    if (!index) continue;
    const auto info = [&](const char* key) {
      const char* value = hwloc_obj_get_info_by_name(device, key);
      return std::string(value != nullptr ? value : "");
    };
    gpus.push_back({*index, gpu_address_of(device), info("GPUModel"), info(uuid_key)});
  }
  std::ranges::sort(gpus, {}, &GpuOsDevice::index);
  return gpus;
}

}  // namespace

Machine load_machine(const MachineSource& source) { return read_machine(load_topology(source)); }

TopologyFile load_topology_file(const std::string& xml_file) {
  hwloc_topology_t topology = load_topology({.xml_file = xml_file, .with_forbidden_cpus = false});
  return {.machine = read_machine(topology),
          .nvml = read_gpu_os_devices(topology, "nvml", "NVIDIAUUID"),
          .rsmi = read_gpu_os_devices(topology, "rsmi", "AMDUUID")};
}

std::string format_pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

}  // namespace dlrun
