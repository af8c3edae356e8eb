#include "hwloc_xml.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

#include "dlrun/base/number_set.hpp"

namespace dlrun::hwloc_xml {
namespace {

// hwloc's numbers for the types of OS device.
enum class OsDeviceType { kGpu = 1, kNetwork = 2, kOpenFabrics = 3, kCoprocessor = 5 };

constexpr int kLatencyKind = 5;
constexpr int kBandwidthKind = 9;
constexpr int kLocalLatency = 10;

std::vector<int> consecutive(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Object core(const std::vector<int>& cpus) {
  Object result{.type = "Core", .os_index = cpus.at(0)};
  for (const int cpu : cpus) result.children.push_back({.type = "PU", .os_index = cpu, .cpus = {cpu}});
  return result;
}

Object os_device(const std::string& name, OsDeviceType type, std::string infos = "") {
  return {.type = "OSDev",
          .attributes = fmt::format(R"( name="{}" osdev_type="{}")", name, static_cast<int>(type)),
          .infos = std::move(infos),
          .name = name};
}

std::string info(const std::string& name, const std::string& value) {
  return value.empty() ? "" : fmt::format("<info name=\"{}\" value=\"{}\"/>\n", name, value);
}

void for_each_object(const Object& object, const std::function<void(const Object&)>& visit) {
  visit(object);
  for (const Object& child : object.children) for_each_object(child, visit);
}

// The domain and the range of buses below a bridge, as in "0000:[c5-c6]".
std::string bus_range(const Objects& children) {
  std::vector<std::string> addresses;
  for_each_object({.children = children}, [&](const Object& object) {
    if (object.type == "PCIDev") addresses.push_back(object.name);
  });
  const auto [first, last] = std::ranges::minmax(addresses);
  return fmt::format("{}:[{}-{}]", first.substr(0, 4), first.substr(5, 2), last.substr(5, 2));
}

std::string pci_attributes(const std::string& address, const PciType& type) {
  return fmt::format(R"( pci_busid="{}" pci_type="{:04x} [{:04x}:{:04x}] [0000:0000] 00" pci_link_speed="{:f}")",
                     address, type.class_id, type.vendor, type.device, type.link_speed);
}

// Words of 32 bits, the highest first.
std::string bitmap(const std::vector<int>& numbers) {
  std::vector<std::uint32_t> words(numbers.empty() ? 1 : numbers.back() / 32 + 1);
  for (const int number : numbers) words[number / 32] |= 1U << (number % 32);
  std::string text;
  for (const std::uint32_t word : words) text.insert(0, fmt::format(",0x{:08x}", word));
  return text.substr(1);
}

struct Sets {
  std::vector<int> cpus;
  std::vector<int> nodes;
};

// An object with no NUMA node below it has that of its parent, and a node beside its cores has their CPUs.
Sets sets_of(const Object& object, const Sets& parent, int format) {
  Sets sets;
  for_each_object(object, [&](const Object& below) {
    add_to(sets.cpus, below.cpus);
    if (below.type == "NUMANode") add_to(sets.nodes, {below.os_index});
  });
  if (sets.nodes.empty()) sets.nodes = parent.nodes;
  if (object.type == "NUMANode" && format == 2) sets.cpus = parent.cpus;
  return sets;
}

class Writer {
 public:
  explicit Writer(const Topology& topology) : topology_(topology) {}

  std::string write() {
    std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
    if (!topology_.comment.empty()) xml += fmt::format("<!--\n{}\n-->\n", topology_.comment);
    xml += topology_.format == 1 ? "<!DOCTYPE topology SYSTEM \"hwloc.dtd\">\n<topology>\n"
                                 : "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n";
    Object root{.type = "Machine", .os_index = 0, .children = topology_.children};
    for_each_object(root, [&](const Object& object) {
      if (object.type == "NUMANode") numa_nodes_.push_back(object.os_index);
    });
    const bool has_latencies = static_cast<bool>(topology_.numa_latency);
    if (has_latencies && topology_.format == 1) root.infos = numa_matrix_in_format_1();
    xml += element(root, {});
    if (!topology_.gpu_matrix.empty()) xml += gpu_matrix();
    if (has_latencies && topology_.format == 2) {
      xml += matrix(R"(type="NUMANode" name="NUMALatency" indexing="os")", kLatencyKind, numa_nodes_, latencies());
    }
    return xml + "</topology>\n";
  }

 private:
  std::string element(const Object& object, const Sets& parent) {
    const Sets sets = sets_of(object, parent, topology_.format);
    std::string xml = fmt::format(R"(<object type="{}")", object.type);
    if (object.os_index >= 0) xml += fmt::format(R"( os_index="{}")", object.os_index);
    if (object.type != "Bridge" && object.type != "PCIDev" && object.type != "OSDev") {
      xml += set_attributes(sets, object.type == "Machine");
    }
    if (topology_.format == 2) xml += fmt::format(R"( gp_index="{}")", ++last_id_);
    if (object.name.starts_with("nvml") || object.name.starts_with("rsmi")) gpu_ids_.push_back(last_id_);
    xml += object.attributes + ">\n" + object.infos;
    for (const Object& child : object.children) xml += element(child, sets);
    return xml + "</object>\n";
  }

  std::string set_attributes(const Sets& sets, bool is_root) const {
    const bool has_more = is_root && topology_.possible_cpus > 0;
    const std::string cpus = bitmap(sets.cpus);
    const std::string nodes = bitmap(sets.nodes);
    std::string xml = fmt::format(R"( cpuset="{0}" complete_cpuset="{1}" nodeset="{2}" complete_nodeset="{2}")", cpus,
                                  has_more ? bitmap(consecutive(0, topology_.possible_cpus)) : cpus, nodes);
    if (is_root) xml += fmt::format(R"( allowed_cpuset="{}" allowed_nodeset="{}")", cpus, nodes);
    return xml;
  }

  std::vector<int> latencies() const {
    std::vector<int> values;
    for (const int from : numa_nodes_) {
      for (const int to : numa_nodes_) values.push_back(from == to ? kLocalLatency : topology_.numa_latency(from, to));
    }
    return values;
  }

  std::string numa_matrix_in_format_1() const {
    std::string xml = fmt::format(R"(<distances nbobjs="{}" relative_depth="1" latency_base="1">)", numa_nodes_.size());
    for (const int value : latencies()) xml += fmt::format("<latency value=\"{}\"/>\n", value);
    return xml + "</distances>\n";
  }

  // Its values do not matter, only that nobody takes it for the NUMA nodes' matrix.
  std::string gpu_matrix() const {
    return matrix(fmt::format(R"(type="OSDev" name="{}" indexing="gp")", topology_.gpu_matrix),
                  topology_.gpu_matrix.ends_with("Bandwidth") ? kBandwidthKind : kLatencyKind, gpu_ids_,
                  std::vector<int>(gpu_ids_.size() * gpu_ids_.size(), 1));
  }

  static std::string matrix(const std::string& attributes, int kind, const std::vector<int>& indexes,
                            const std::vector<int>& values) {
    const auto list = [](const char* tag, const std::vector<int>& numbers) {
      std::string text;
      for (const int number : numbers) text += fmt::format("{} ", number);
      return fmt::format("<{0} length=\"{1}\">{2}</{0}>\n", tag, text.size(), text);
    };
    return fmt::format("<distances2 {} nbobjs=\"{}\" kind=\"{}\">\n{}{}</distances2>\n", attributes, indexes.size(),
                       kind, list("indexes", indexes), list("u64values", values));
  }

  const Topology& topology_;
  std::vector<int> numa_nodes_;
  std::vector<int> gpu_ids_;
  int last_id_ = 0;
};

}  // namespace

Objects operator+(Objects a, const Objects& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Objects cores(int first, int count, int sibling_offset) {
  Objects result;
  for (const int cpu : consecutive(first, count)) {
    result.push_back(sibling_offset == 0 ? core({cpu}) : core({cpu, cpu + sibling_offset}));
  }
  return result;
}

Objects cores_with_adjacent_threads(int first_cpu, int count, int threads) {
  Objects result;
  for (int i = 0; i < count; ++i) result.push_back(core(consecutive(first_cpu + i * threads, threads)));
  return result;
}

Object package(int index, Objects children) {
  return {.type = "Package", .os_index = index, .children = std::move(children)};
}

Object package_without_cores(int index, int first_cpu, int cpu_count, Objects children) {
  Object result = package(index, std::move(children));
  result.cpus = consecutive(first_cpu, cpu_count);
  return result;
}

Object group(Objects children) { return {.type = "Group", .children = std::move(children)}; }

Object l3_cache(Objects children) {
  return {.type = "L3Cache", .attributes = R"( depth="3" cache_type="0")", .children = std::move(children)};
}

Object numa_node(int index, Objects children) {
  return {.type = "NUMANode",
          .os_index = index,
          .attributes = R"( local_memory="17179869184")",
          .children = std::move(children)};
}

Object host_bridge(Objects children) {
  std::string attributes = fmt::format(R"( bridge_type="0-1" bridge_pci="{}")", bus_range(children));
  return {.type = "Bridge", .attributes = std::move(attributes), .children = std::move(children)};
}

// hwloc wants each bridge to have an address, but only its place in the tree matters.
Object bridges(int depth, Objects children) {
  if (depth > 1) children = {bridges(depth - 1, std::move(children))};
  const std::string range = bus_range(children);
  return {.type = "Bridge",
          .attributes = fmt::format(R"( bridge_type="1-1" bridge_pci="{}")", range) +
                        pci_attributes(range.substr(0, 4) + ":00:00.0", {.class_id = 0x0604}),
          .children = std::move(children)};
}

Object pci_device(const std::string& address, const PciType& type, Objects os_devices) {
  std::string full = address.find('.') == std::string::npos ? address + ":00.0" : address;
  if (std::ranges::count(full, ':') == 1) full.insert(0, "0000:");
  return {.type = "PCIDev", .attributes = pci_attributes(full, type), .name = full, .children = std::move(os_devices)};
}

Object network_interface(const std::string& name) { return os_device(name, OsDeviceType::kNetwork); }
Object rdma_device(const std::string& name) { return os_device(name, OsDeviceType::kOpenFabrics); }
Object drm_device(const std::string& name) { return os_device(name, OsDeviceType::kGpu); }
Object coprocessor(const std::string& name) { return os_device(name, OsDeviceType::kCoprocessor); }

Object nvml_device(int index, const std::string& model, const std::string& uuid) {
  return os_device(fmt::format("nvml{}", index), OsDeviceType::kGpu,
                   info("GPUModel", model) + info("NVIDIAUUID", uuid));
}

Object rsmi_device(int index, const std::string& unique_id) {
  return os_device(fmt::format("rsmi{}", index), OsDeviceType::kGpu, info("AMDUUID", unique_id));
}

std::string to_xml(const Topology& topology) { return Writer(topology).write(); }

}  // namespace dlrun::hwloc_xml
