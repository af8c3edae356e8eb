// A machine as a plain value, so that planning needs neither hwloc nor the machine.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace dlrun {

// Linux numbers no CPU and no NUMA node higher than this.
inline constexpr int kMaxCpu = 8191;

// All numbers of CPUs and NUMA nodes are the operating system's, and lists of them are sorted.
struct Core {
  std::vector<int> cpus;
  int numa = 0;  // Holds its ordinary memory, never a GPU's.
};

struct PciDevice {
  std::string address;
  std::string name;                    // Of an adapter, such as "mlx5_0".
  std::vector<int> cpus;               // Those that it is attached to.
  std::vector<std::uint64_t> bridges;  // The way down to it, from its host bridge.
  unsigned vendor = 0;
  unsigned device_id = 0;
};

struct Machine {
  std::vector<Core> cores;                           // Neighbours in the machine are neighbours here.
  std::map<int, std::map<int, int>> numa_distances;  // Between the nodes of `cores`. Lower is nearer.
  std::vector<PciDevice> accelerators;               // By address. Displays too: only a driver can tell them apart.
  std::vector<PciDevice> nics;                       // The fast ones, by address.
};

struct MachineSource {
  std::string xml_file;      // Empty for the live machine.
  bool with_devices = true;  // Finding them takes most of the time.
  bool with_forbidden_cpus = true;
};

// A GPU, or a partition of one, that NVML or ROCm SMI listed when lstopo wrote a file.
struct GpuOsDevice {
  int index = 0;    // The N of "nvmlN" or "rsmiN".
  std::string pci;  // Empty where the file does not tell.
  std::string model;
  std::string uuid;  // As the library gave it. May be empty.
};

// A machine that is known only from its file, where the OS devices stand in for the drivers.
struct TopologyFile {
  Machine machine;                // Without the CPUs that the file marks as forbidden.
  std::vector<GpuOsDevice> nvml;  // By index. None if lstopo was built without the library.
  std::vector<GpuOsDevice> rsmi;  // Likewise.
};

// They change the process's environment, and hwloc may crash on a bad file, so these belong in a child of
// run_unprivileged.
Machine load_machine(const MachineSource& source);
TopologyFile load_topology_file(const std::string& xml_file);

// Such as "0000:c1:00.0".
std::string format_pci_address(unsigned domain, unsigned bus, unsigned device, unsigned function);

}  // namespace dlrun
