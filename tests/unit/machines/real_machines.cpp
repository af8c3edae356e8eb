// Devices' addresses, numbering and each tree's shape are the real machine's. UUIDs are made up, and disks left out.
#include "real_machines.hpp"

#include <fmt/format.h>

#include <array>

namespace dlrun::hwloc_xml {
namespace {

constexpr PciType kAspeedDisplay{0x0300, 0x1a03, 0x2000};
constexpr PciType kAmazonDisplay{0x0300, 0x1d0f, 0x1111};

std::string hex(int bus) { return fmt::format("{:02x}", bus); }
std::string numbered(const char* prefix, int number) { return fmt::format("{}{}", prefix, number); }
Object nvml(int index, const char* model) { return nvml_device(index, model, fmt::format("GPU-{:08x}", index)); }
Object opencl(int index) { return coprocessor(numbered("opencl0d", index)); }

// One GPU shows three times where lstopo has CUDA, OpenCL and NVML.
Objects all_nvidia_devices(int index, const char* model) {
  return {coprocessor(numbered("cuda", index)), opencl(index), nvml(index, model)};
}

std::function<int(int, int)> same_latency(int latency) {
  return [latency](int /*from*/, int /*to*/) { return latency; };
}

// The node of Frontier and LUMI-G. Each GPU is attached to an L3 cache, which is half a NUMA node, and in an order
// unlike the caches'. Slingshot adapters have no RDMA device.
Topology tioga_mi250x() {
  constexpr PciType kMi250x{0x0380, 0x1002, 0x7408, 31.5};
  constexpr PciType kSlingshot{0x0200, 0x17db, 0x0501, 31.5};
  constexpr std::array kGpuBuses{0xc1, 0xc6, 0xc9, 0xce, 0xd1, 0xd6, 0xd9, 0xde};
  constexpr std::array kFirstGpuOfNode{4, 2, 6, 0};
  const auto gpu = [&](int index) {
    return bridges(1, {pci_device(hex(kGpuBuses.at(index)), kMi250x, {rsmi_device(index, hex(0xa0 + index))})});
  };
  Objects nodes;
  for (int node = 0; node < 4; ++node) {
    const int first = kFirstGpuOfNode.at(node);
    const Object nic = bridges(
        1, {pci_device(hex(kGpuBuses.at(first + 1) - 1), kSlingshot, {network_interface(numbered("hsi", first / 2))})});
    nodes.push_back(group({numa_node(node), l3_cache(cores(16 * node, 8, 64) + Objects{host_bridge({gpu(first)})}),
                           l3_cache(cores(16 * node + 8, 8, 64) + Objects{host_bridge({nic, gpu(first + 1)})})}));
  }
  nodes[0].children.push_back(
      host_bridge({bridges(3, {pci_device("94", {0x0200, 0x8086, 0x1537, 0.25}, {network_interface("ens2")})})}));
  return {.children = {package(0, nodes)}, .numa_latency = same_latency(12), .gpu_matrix = "XGMIHops"};
}

// The GPUs are on the middle nodes of one socket and the last nodes of the other. mlx5_1 and mlx5_2 are slow Ethernet
// ports that can do RDMA too, and the InfiniBand interfaces are numbered against the GPUs.
Topology lenovo_sd665_h200() {
  constexpr PciType kH200{0x0302, 0x10de, 0x2335, 63};
  constexpr PciType kConnectX7{0x0207, 0x15b3, 0x1021, 63};
  constexpr PciType kConnectX6Lx{0x0200, 0x15b3, 0x101f, 7.9};
  const auto gpu_and_nic = [&](int index, int bus, const char* rdma, const char* interface) {
    const Object nic = pci_device(hex(bus - 3), kConnectX7, {network_interface(interface), rdma_device(rdma)});
    const Object gpu = pci_device(hex(bus), kH200, all_nvidia_devices(index, "H200"));
    return host_bridge({bridges(2, {bridges(1, {nic}), bridges(3, {gpu})})});
  };
  const auto node = [](int index, const Objects& devices) {
    return group(
        Objects{numa_node(index), l3_cache(cores(16 * index, 8, 128)), l3_cache(cores(16 * index + 8, 8, 128))} +
        devices);
  };
  const Object management =
      host_bridge({bridges(1, {pci_device("51", {0x0200, 0x8086, 0x1533, 0.25}, {network_interface("eno6")})}),
                   bridges(2, {pci_device("53", kAspeedDisplay)})});
  const Object ethernet = host_bridge(
      {bridges(1, {pci_device("61:00.0", kConnectX6Lx, {network_interface("eno4np0"), rdma_device("mlx5_1")}),
                   pci_device("61:00.1", kConnectX6Lx, {network_interface("eno5np1"), rdma_device("mlx5_2")})})});
  return {.children = {package(0, {node(0, {management}), node(1, {gpu_and_nic(0, 0x06, "mlx5_0", "ib3x")}),
                                   node(2, {gpu_and_nic(1, 0x16, "mlx5_3", "ib2x")}), node(3, {ethernet})}),
                       package(1, {node(4, {}), node(5, {}), node(6, {gpu_and_nic(2, 0x96, "mlx5_4", "ib1x")}),
                                   node(7, {gpu_and_nic(3, 0xe6, "mlx5_5", "ib0")})})},
          .numa_latency = [](int from, int to) { return from / 4 == to / 4 ? 12 : 32; },
          .gpu_matrix = "NVLinkBandwidth"};
}

// An ordinary machine of two sockets, except that only the second has an adapter.
Topology aws_g4dn_metal_t4() {
  const auto gpu = [](int index, int bus) {
    return bridges(1, {pci_device(hex(bus), {0x0302, 0x10de, 0x1eb8, 15.8}, all_nvidia_devices(index, "T4"))});
  };
  const auto pair = [&](int index, int bus) { return host_bridge({gpu(index, bus), gpu(index + 1, bus + 1)}); };
  const Object efa = pci_device("c5", {0x0200, 0x1d0f, 0xefa0, 15.8}, {rdma_device("rdmap197s0")});
  const Object ena = pci_device("c6", {0x0200, 0x1d0f, 0xec20, 15.8}, {network_interface("eth0")});
  const Object nics = host_bridge({bridges(2, {bridges(1, {efa}), bridges(1, {ena})})});
  return {.children = {package(0, {numa_node(0), l3_cache(cores(0, 24, 48)), pair(0, 0x18), pair(2, 0x35)}),
                       package(1, {numa_node(1), l3_cache(cores(24, 24, 48)), nics, pair(4, 0xe7), pair(6, 0xf4)})},
          .numa_latency = same_latency(21)};
}

// The file shows no cores. Two GPUs share each bus with their adapters, whose link speed is unknown, and the GPUs'
// OpenCL devices hang off the host bridge. The emulated display belongs to no socket.
Topology aws_p4d_a100() {
  constexpr PciType kA100{0x0302, 0x10de, 0x20b0, 31.5};
  const auto bus = [&](int first_gpu, int number, const char* ena_device, const char* interface) {
    const auto at = [&](const char* device) { return fmt::format("{:02x}:{}.0", number, device); };
    return host_bridge(
        {pci_device(at(ena_device), {0x0200, 0x1d0f, 0xec20}, {network_interface(interface)}),
         pci_device(at("1b"), {0x0200, 0x1d0f, 0xefa0}, {rdma_device(fmt::format("rdmap{}s27", number))}),
         pci_device(at("1c"), kA100), pci_device(at("1d"), kA100), opencl(first_gpu), opencl(first_gpu + 1)});
  };
  const Objects first{numa_node(0), bus(0, 0x10, "00", "ens32"), bus(2, 0x20, "01", "ens65")};
  const Objects second{numa_node(1), bus(4, 0x90, "01", "ens129"), bus(6, 0xa0, "01", "ens161")};
  return {.children = {package_without_cores(0, 0, 24, first), package_without_cores(1, 24, 24, second),
                       host_bridge({pci_device("00:03.0", kAmazonDisplay)})},
          .possible_cpus = 96,
          .comment = "A p4d.24xlarge instance."};
}

// The file shows no cores. A NUMA node has sixteen RDMA adapters, so only the PCI switches tell a GPU's own four.
Topology aws_p5_h100() {
  const auto pci_switch = [](int index) {
    const int gpu_bus = 0x53 + 0x11 * index;
    const int first_ena = gpu_bus - (index == 4 ? 11 : 12);
    Objects ports;
    for (int bus = first_ena; bus < first_ena + 4; ++bus) {
      const Object interface = network_interface(fmt::format("enp{}s0", bus));
      ports.push_back(bridges(1, {pci_device(hex(bus), {0x0200, 0x1d0f, 0xec20, 15.8}, {interface})}));
    }
    for (int bus = gpu_bus - 4; bus < gpu_bus; ++bus) {
      const Object rdma = rdma_device(fmt::format("rdmap{}s0", bus));
      ports.push_back(bridges(1, {pci_device(hex(bus), {0x0200, 0x1d0f, 0xefa1, 15.8}, {rdma})}));
    }
    ports.push_back(bridges(1, {pci_device(hex(gpu_bus), {0x0302, 0x10de, 0x2330, 63}, {opencl(index)})}));
    return host_bridge({bridges(2, ports)});
  };
  Objects first{numa_node(0), host_bridge({pci_device("00:03.0", kAmazonDisplay)})};
  Objects second{numa_node(1)};
  for (int index = 0; index < 8; ++index) (index < 4 ? first : second).push_back(pci_switch(index));
  return {.children = {package_without_cores(0, 0, 48, first), package_without_cores(1, 48, 48, second)},
          .possible_cpus = 192,
          .comment = "A p5.48xlarge instance."};
}

// A DGX-2 cut down to four cores, which is fewer than its GPUs, and to no adapter. NVSwitches have NVIDIA's vendor id.
// With sixteen GPUs, the order of their names is not that of their numbers.
Topology dgx2_v100() {
  const auto gpu = [](int index, int bus) {
    return bridges(1, {pci_device(hex(bus), {0x0302, 0x10de, 0x1db8, 15.8}, {nvml(index, "V100")})});
  };
  const auto four_gpus = [&](int first, int bus, const Objects& others = {}) {
    const Objects pairs{bridges(2, {gpu(first, bus), gpu(first + 1, bus + 2)}),
                        bridges(2, {gpu(first + 2, bus + 5), gpu(first + 3, bus + 7)})};
    return host_bridge({bridges(2, pairs + others)});
  };
  const auto nvswitches = [](int bus) {
    Objects ports;
    for (const int offset : {0, 1, 2, 4, 5, 6}) {
      Object nvswitch = pci_device(hex(bus + offset), {0x0680, 0x10de, 0x1ac2, 1});
      nvswitch.attributes += R"( subtype="NVSwitch")";  // Without it hwloc drops them as unimportant.
      ports.push_back(bridges(1, {nvswitch}));
    }
    return Objects{bridges(2, ports)};
  };
  const Objects first{numa_node(0), four_gpus(0, 0x34), four_gpus(4, 0x57, nvswitches(0x61))};
  const Objects second{numa_node(1), four_gpus(8, 0xb7, nvswitches(0xc1)), four_gpus(12, 0xe0)};
  return {.children = {package(0, cores(0, 2) + first), package(1, cores(24, 2) + second)},
          .numa_latency = same_latency(21),
          .gpu_matrix = "NVLinkBandwidth"};
}

// The devices of one socket of an IBM AC922, where each host bridge has a PCI domain to itself. The BMC's display is
// card0, so GPU n is card n + 1.
Objects ac922_devices(int socket, int gpu_count, double link_speed, const char* ib_prefix, bool with_nvml) {
  Objects ports;
  Objects gpus;
  for (int port = 0; port < 2; ++port) {
    const int index = 2 * socket + port;
    ports.push_back(pci_device(fmt::format("{}:01:00.{}", socket == 0 ? "0003" : "0033", port),
                               {0x0207, 0x15b3, 0x1019, link_speed},
                               {network_interface(numbered(ib_prefix, index)), rdma_device(numbered("mlx5_", index))}));
  }
  for (int i = 0; i < gpu_count; ++i) {
    const int index = socket * gpu_count + i;
    Objects os_devices{drm_device(numbered("card", index + 1)), drm_device(numbered("renderD", 128 + index))};
    if (with_nvml) os_devices.push_back(nvml(index, "V100"));
    const std::string address = socket == 0 ? "0004:" + hex(4 + i) : "0035:" + hex(3 + i);
    gpus.push_back(bridges(1, {pci_device(address, {0x0302, 0x10de, 0x1db1, link_speed}, os_devices)}));
  }
  Objects devices{host_bridge({bridges(1, ports)}), host_bridge({bridges(2, gpus)})};
  if (socket != 0) return devices;
  const PciType broadcom{0x0200, 0x14e4, 0x1657, link_speed / 16};
  return Objects{host_bridge({bridges(2, {pci_device("0002:02", kAspeedDisplay, {drm_device("card0")})})})} + devices +
         Objects{host_bridge({bridges(1, {pci_device("0005:01:00.0", broadcom, {network_interface("enP5p1s0f0")}),
                                          pci_device("0005:01:00.1", broadcom, {network_interface("enP5p1s0f1")})})})};
}

// The NUMA nodes are 0 and 8, a core has four consecutive threads, and each socket has one core kept from jobs.
Topology summit_v100() {
  const auto socket = [](int index) {
    return package(8 * index, Objects{numa_node(8 * index)} + cores_with_adjacent_threads(88 * index, 21, 4) +
                                  ac922_devices(index, 3, 15.8, "ib", true));
  };
  return {.children = {socket(0), socket(1)}, .numa_latency = same_latency(40), .possible_cpus = 176};
}

// Written by hwloc 1, without link speeds or NVML. The GPUs' memory shows as NUMA nodes that have no CPUs, and nothing
// else marks them. The first two cores of each socket are kept from jobs.
Topology lassen_v100_gpumem() {
  const auto socket = [](int index) {
    return numa_node(8 * index, Objects{package(8 * index, cores_with_adjacent_threads(8 + 88 * index, 20, 4))} +
                                    ac922_devices(index, 2, 0, "hsi", false));
  };
  return {.children = {group({socket(0), socket(1)}), numa_node(252), numa_node(253), numa_node(254), numa_node(255)},
          .numa_latency = [](int from, int to) { return from <= 8 && to <= 8 ? 40 : 80; },
          .possible_cpus = 176,
          .format = 1};
}

}  // namespace

const std::map<std::string, Topology (*)()>& real_machines() {
  static const std::map<std::string, Topology (*)()> machines{{"aws-g4dn-metal-t4", aws_g4dn_metal_t4},
                                                              {"aws-p4d-a100", aws_p4d_a100},
                                                              {"aws-p5-h100", aws_p5_h100},
                                                              {"dgx2-v100", dgx2_v100},
                                                              {"lassen-v100-gpumem", lassen_v100_gpumem},
                                                              {"lenovo-sd665-h200", lenovo_sd665_h200},
                                                              {"summit-v100", summit_v100},
                                                              {"tioga-mi250x", tioga_mi250x}};
  return machines;
}

}  // namespace dlrun::hwloc_xml
