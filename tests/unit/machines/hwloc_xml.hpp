// Writes hwloc XML from a short description of a machine, so that tests go through hwloc's own loader.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace dlrun::hwloc_xml {

// An object of hwloc's tree. Its cpuset and nodeset follow from what lies below it.
struct Object {
  std::string type;
  int os_index = -1;
  std::string attributes;  // Any others, as XML.
  std::string infos;       // <info> elements.
  std::string name;        // Of an OS device, or the address of a PCI device.
  std::vector<int> cpus;   // Its own, beyond those of its children.
  std::vector<Object> children;
};
using Objects = std::vector<Object>;

Objects operator+(Objects a, const Objects& b);

// Cores whose CPUs are `first`, `first` + 1 and so on, each with a second thread `sibling_offset` further up, if any.
Objects cores(int first, int count, int sibling_offset = 0);

// Cores whose threads have consecutive numbers, as on POWER.
Objects cores_with_adjacent_threads(int first_cpu, int count, int threads);

Object package(int index, Objects children);
Object package_without_cores(int index, int first_cpu, int cpu_count, Objects children);
Object group(Objects children);
Object l3_cache(Objects children);

// In format 2 a NUMA node lies beside its cores. In format 1 they are its children.
Object numa_node(int index, Objects children = {});

Object host_bridge(Objects children);

// A chain of `depth` PCI bridges, with `children` below the last.
Object bridges(int depth, Objects children);

struct PciType {
  unsigned class_id = 0;
  unsigned vendor = 0;
  unsigned device = 0;
  double link_speed = 0;  // In GB/s, and 0 where it is unknown.
};

// `address` is "BUS:DEVICE.FUNCTION" or "DOMAIN:BUS:DEVICE.FUNCTION". A bare "BUS" means its device 0.
Object pci_device(const std::string& address, const PciType& type, Objects os_devices = {});

Object network_interface(const std::string& name);
Object rdma_device(const std::string& name);
Object drm_device(const std::string& name);
Object coprocessor(const std::string& name);
Object nvml_device(int index, const std::string& model, const std::string& uuid);
Object rsmi_device(int index, const std::string& unique_id);

struct Topology {
  Objects children;
  std::function<int(int, int)> numa_latency;  // Between two different nodes. Without it the file has no matrix.
  int possible_cpus = 0;                      // Where the machine has more CPUs than the file shows.
  std::string gpu_matrix;                     // The name of a matrix between the nvml or rsmi devices, if any.
  std::string comment;                        // Goes before the topology, where only libxml2 accepts one.
  int format = 2;
};

std::string to_xml(const Topology& topology);

}  // namespace dlrun::hwloc_xml
