// From a grant to a PCI address, and the cgroup files around it. Drivers are stand-ins; tests/gpu has the real one.
#include <array>

#include "checks.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/plan_task.hpp"
#include "dlrun/placement/read_node.hpp"
#include "fake_root.hpp"
#include "machines/hwloc_xml.hpp"
#include "supervise/agent/rank_cgroups.hpp"

namespace dlrun {
namespace {

constexpr const char* kCuda = "CUDA_VISIBLE_DEVICES";

// In order of address the minors are 2, 0, 3, 1. A GPU without a device file is one that was not granted.
void add_nvidia(const FakeRoot& root, const std::vector<int>& granted_minors, const char* last_model = "H100") {
  const auto add = [&](const char* bus, int minor, const char* uuid, const char* model) {
    root.write(
        fmt::format("/proc/driver/nvidia/gpus/0000:{}:00.0/information", bus),
        fmt::format("Model: \t\t {}\nGPU UUID: \t {}\nDevice Minor: \t {}\nGPU Excluded:\t No\n", model, uuid, minor));
  };
  add("41", 2, "GPU-aaaa1111", "H100");
  add("42", 0, "GPU-aabb2222", "H100");
  add("81", 3, "GPU-????????", "H100");
  add("82", 1, "GPU-ffff6666", last_model);
  for (const int minor : granted_minors) root.write(fmt::format("/dev/nvidia{}", minor), "");
}

// Such as "41 ? 82".
template <typename Gpus>
std::string buses(const Gpus& gpus) {
  std::vector<std::string> result;
  result.reserve(gpus.size());
  for (const auto& gpu : gpus) result.push_back(gpu.pci.empty() ? "?" : gpu.pci.substr(5, 2));
  return join(result, " ");
}

std::string seen(const FakeRoot& root, const Environment& environment) {
  return buses(visible_gpus(read_gpu_inventory(root.path()), environment).gpus);
}

TEST(GpuIdentity, FollowsTheVariableAsCudaDoes) {
  const FakeRoot root;
  add_nvidia(root, {0, 1, 2, 3});
  EXPECT_EQ(seen(root, {}), "41 42 81 82");
  for (const auto& [value, expected] : Environment{{"3,1", "82 42"},
                                                   {"", ""},
                                                   {"-1", ""},
                                                   {"NoDevFiles", ""},
                                                   {"0,7,1", "41"},
                                                   {"GPU-ffff6666,GPU-aaaa1111", "82 41"},
                                                   {"GPU-aab", "42"},
                                                   {"GPU-aa", "?"},
                                                   {"MIG-GPU-ffff6666/1/0", "82"}}) {
    EXPECT_EQ(seen(root, {{kCuda, value}}), expected) << value;
  }
  EXPECT_THAT(visible_gpus(read_gpu_inventory(root.path()), {{kCuda, "0,7"}}).notice,
              HasSubstr("'7', which is none of the 4 GPUs"));
}

TEST(GpuIdentity, IndexesCountAmongTheGrantedGpusByAddress) {
  const FakeRoot root;
  add_nvidia(root, {1, 3});
  EXPECT_EQ(seen(root, {{kCuda, "0,1"}}), "81 82");
}

TEST(GpuIdentity, DeviceFilesNeedNotExistYet) {
  const FakeRoot root;
  add_nvidia(root, {});
  EXPECT_EQ(seen(root, {}), "41 42 81 82");
}

TEST(GpuIdentity, FastestFirstAmongUnlikeGpusIsNotGuessed) {
  const FakeRoot root;
  add_nvidia(root, {0, 1, 2, 3}, "T400");
  EXPECT_EQ(seen(root, {{"CUDA_DEVICE_ORDER", "FASTEST_FIRST"}, {kCuda, "0,GPU-ffff"}}), "? 82");
}

TEST(GpuIdentity, AStepsGpusAreFoundAmongItsJobs) {
  const FakeRoot root;
  add_nvidia(root, {0, 1, 2, 3});
  const GpuInventory inventory = read_gpu_inventory(root.path());
  EXPECT_EQ(buses(step_gpus(inventory, {{kCuda, "0,1"}, {"SLURM_STEP_GPUS", "2,3"}}).gpus), "81 82");
  EXPECT_EQ(buses(step_gpus(inventory, {{kCuda, "2,3"}, {"SLURM_STEP_GPUS", "2,3"}}).gpus), "81 82");
  EXPECT_EQ(buses(step_gpus(inventory, {}).gpus), "");
  // The job lacks the last by address, so Slurm's numbers can only be minors.
  GpuInventory partly = inventory;
  partly.gpus.back().device_file += "-of-another-job";
  EXPECT_EQ(buses(step_gpus(partly, {{kCuda, "0,1"}, {"SLURM_STEP_GPUS", "2,3"}}).gpus), "41 81");
}

TEST(GpuIdentity, AmdCountsByComputeNodeAndHipPicksAfterRocr) {
  const FakeRoot root;
  const std::string nodes = "/sys/class/kfd/kfd/topology/nodes/";
  root.write(nodes + "0/properties", "cpu_cores_count 64\nsimd_count 0\n");
  int node = 0;
  for (const int bus : {0xd1, 0xc1, 0xc6}) {
    ++node;
    root.write(fmt::format("{}{}/properties", nodes, node),
               fmt::format("simd_count 440\nlocation_id {}\ndomain 0\ndrm_render_minor {}\nunique_id {}\n", bus << 8,
                           127 + node, 9 + node));
    root.write(fmt::format("/dev/dri/renderD{}", 127 + node), "");
  }
  EXPECT_EQ(seen(root, {}), "d1 c1 c6");
  EXPECT_EQ(seen(root, {{"ROCR_VISIBLE_DEVICES", "2,0"}, {"HIP_VISIBLE_DEVICES", "1"}, {kCuda, "0"}}), "d1");
  EXPECT_EQ(seen(root, {{"ROCR_VISIBLE_DEVICES", "GPU-000000000000000b"}}), "c1");
  const NodeRequest own{.options = {.bind = Bind::kNone, .gpu_visibility = GpuVisibility::kOwn}, .root = root.path()};
  EXPECT_THAT(place_node(own, 3).ranks[2].visibility, ElementsAre(Pair("ROCR_VISIBLE_DEVICES", "2")));

  const Environment twice{{"ROCR_VISIBLE_DEVICES", "1,2"}, {kCuda, "1,2"}};
  EXPECT_EQ(seen(root, twice), "c1 c6");
  NodeRequest repeated{.options = {.bind = Bind::kNone}, .environment = twice, .root = root.path()};
  EXPECT_THAT(place_node(repeated, 2).ranks[1].visibility, ElementsAre(Pair(kCuda, "0,1")));
  repeated.options.gpu_visibility = GpuVisibility::kOwn;
  EXPECT_THAT(place_node(repeated, 2).ranks[1].visibility, ElementsAre(Pair(kCuda, "1")));
}

TEST(GpuIdentity, WithoutADriverTheVariableIsTakenAtItsWord) {
  const FakeRoot root;
  EXPECT_EQ(count_gpus({.root = root.path()}), 0);
  EXPECT_EQ(count_gpus({.environment = {{kCuda, "4,5,6"}}, .root = root.path()}), 3);
}

TEST(Nvml, NamesMigInstancesAndEachRankSeesJustOne) {
  const FakeRoot root;
  add_nvidia(root, {0, 1, 2, 3});
  NodeRequest request{
      .environment = {{kCuda, "MIG-eeee5555,MIG-dddd4444"}}, .root = root.path(), .nvml_library = NVML_STAND_IN};
  const Placement second = place_node(request, 2).ranks[1];
  EXPECT_EQ(buses(second.gpus), "81");
  EXPECT_THAT(second.visibility, ElementsAre(Pair(kCuda, "MIG-dddd4444")));
  request.environment[kCuda] = "GPU-cccc,GPU-aaaa";
  EXPECT_EQ(buses(place_node(request, 1).ranks[0].gpus), "81 41");
  request.nvml_library = "/no/such/library.so";
  EXPECT_EQ(buses(place_node(request, 1).ranks[0].gpus), "? 41");
}

TEST(Nvml, IsLoadedOnlyForNamesAndMayHang) {
  const FakeRoot root;
  add_nvidia(root, {0, 1, 2, 3});
  NodeRequest request{.environment = {{kCuda, "1,GPU-ffff"}}, .root = root.path(), .nvml_library = NVML_THAT_HANGS};
  EXPECT_EQ(buses(place_node(request, 1).ranks[0].gpus), "42 82");
  request.environment[kCuda] = "MIG-dddd4444";
  request.timeout = Duration(200);
  EXPECT_THAT(error_of([&] { place_node(request, 1); }), AllOf(StartsWith("exit 125"), HasSubstr("GPU driver"),
                                                               HasSubstr("--bind=none"), HasSubstr("within 0.2 s")));
  request.options.bind = Bind::kNone;
  EXPECT_EQ(buses(place_node(request, 1).ranks[0].gpus), "?");
}

// A dry run on the file of a machine that has two sockets of four cores.
class GpusOfFile : public testing::Test {
 protected:
  using Objects = hwloc_xml::Objects;

  static hwloc_xml::Object nvidia(const char* bus, const Objects& os_devices = {}, unsigned device_id = 0x2330) {
    return hwloc_xml::bridges(1, {hwloc_xml::pci_device(bus, {0x0302, 0x10de, device_id}, os_devices)});
  }

  static hwloc_xml::Object amd(const char* bus, const Objects& os_devices = {}) {
    return hwloc_xml::bridges(1, {hwloc_xml::pci_device(bus, {0x1200, 0x1002, 0x74a1}, os_devices)});
  }

  void write_file(const Objects& on_first_socket, const Objects& on_second_socket) {
    const auto socket = [](int index, const Objects& devices) {
      return hwloc_xml::package(
          index, hwloc_xml::cores(4 * index, 4) + Objects{hwloc_xml::numa_node(index), host_bridge(devices)});
    };
    file_ =
        directory_.write("/node.xml", hwloc_xml::to_xml({{socket(0, on_first_socket), socket(1, on_second_socket)}}));
  }

  // The machine of add_nvidia. Neither the tree's order nor NVML's or CUDA's numbers are the addresses' order.
  void write_nvidia_file(const char* last_model = "H100") {
    const auto gpu = [](const char* bus, int index, const char* model, const char* uuid) {
      return nvidia(bus,
                    {hwloc_xml::coprocessor(fmt::format("cuda{}", index)), hwloc_xml::nvml_device(index, model, uuid)});
    };
    write_file({gpu("81", 3, "H100", ""), gpu("82", 1, last_model, "GPU-ffff6666")},
               {gpu("41", 2, "H100", "GPU-aaaa1111"), gpu("42", 0, "H100", "GPU-aabb2222")});
  }

  // The stand-in for NVML would hang a dry run that asked this machine about another's GPUs.
  NodeRequest request(const Environment& environment) const {
    return {.options = {.topology = file_},
            .environment = environment,
            .from_file_only = true,
            .nvml_library = NVML_THAT_HANGS};
  }

  NodePlacement plan(const Environment& environment) const {
    return place_node(request(environment), std::max(count_gpus(request(environment)), 1));
  }

  // The GPUs of the ranks, where each GPU gets one.
  std::string planned(const Environment& environment) const {
    std::vector<Gpu> gpus;
    for (const Placement& rank : plan(environment).ranks) gpus.insert(gpus.end(), rank.gpus.begin(), rank.gpus.end());
    return buses(gpus);
  }

 private:
  FakeRoot directory_;
  std::string file_;
};

TEST_F(GpusOfFile, TheVariablePicksTheGpusAndTheCoresFollow) {
  write_nvidia_file();
  EXPECT_EQ(planned({}), "41 42 81 82");
  EXPECT_EQ(planned({{kCuda, "3,1"}}), "82 42");
  const NodePlacement node = plan({{kCuda, "3,1"}});
  EXPECT_THAT(node.ranks.at(0).cpus, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(node.ranks.at(1).cpus, ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(node.notices, IsEmpty());
  EXPECT_THAT(plan({{kCuda, "0,7"}}).notices, ElementsAre(HasSubstr("'7', which is none of the 4 GPUs")));

  NodeRequest own = request({{kCuda, "3,1"}});
  own.options.bind = Bind::kNone;
  own.options.gpu_visibility = GpuVisibility::kOwn;
  EXPECT_THAT(place_node(own, 2).ranks[0].visibility, ElementsAre(Pair(kCuda, "3")));
}

TEST_F(GpusOfFile, AreThoseOfARunOnThatMachine) {
  for (const char* last_model : {"H100", "T400"}) {
    const FakeRoot live;
    add_nvidia(live, {0, 1, 2, 3}, last_model);
    write_nvidia_file(last_model);
    for (const char* order : {"PCI_BUS_ID", "FASTEST_FIRST"}) {
      for (const char* value :
           {"3,1", "", "-1", "0,7,1", "GPU-ffff6666,0", "GPU-aab", "GPU-aa", "MIG-GPU-ffff6666/1/0"}) {
        const Environment environment{{kCuda, value}, {"CUDA_DEVICE_ORDER", order}, {"ROCR_VISIBLE_DEVICES", "0"}};
        EXPECT_EQ(planned(environment), seen(live, environment)) << last_model << ", " << order << ", " << value;
      }
    }
  }
}

TEST_F(GpusOfFile, MigInstancesAreCountedAndSaidToBeUnlocated) {
  write_nvidia_file();
  const NodePlacement node = plan({{kCuda, "MIG-eeee5555,MIG-dddd4444"}});
  ASSERT_EQ(node.ranks.size(), 2);
  EXPECT_EQ(buses(node.ranks[1].gpus), "?");
  EXPECT_THAT(node.ranks[1].visibility, ElementsAre(Pair(kCuda, "MIG-dddd4444")));
  EXPECT_THAT(node.notices,
              Contains(HasSubstr("does not say which GPU each UUID or MIG name in CUDA_VISIBLE_DEVICES")));
}

TEST_F(GpusOfFile, AGpuThatNvmlDidNotListIsNotCounted) {
  write_file({nvidia("41"), nvidia("42", {hwloc_xml::nvml_device(0, "H100", "")})}, {amd("81")});
  EXPECT_EQ(planned({}), "42");
}

TEST_F(GpusOfFile, WithoutOsDevicesTheBusGivesOrderAndModels) {
  write_file({nvidia("81"), nvidia("82", {}, 0x1fb2)}, {nvidia("41")});
  EXPECT_EQ(planned({{kCuda, "2,0"}}), "82 41");
  EXPECT_EQ(planned({{"CUDA_DEVICE_ORDER", "FASTEST_FIRST"}}), "? ? ?");
  write_file({amd("d1")}, {amd("c1"), amd("c6")});
  EXPECT_EQ(planned({{"ROCR_VISIBLE_DEVICES", "2,0"}}), "d1 c1");
}

TEST_F(GpusOfFile, AmdCountsByRsmiDeviceAndHipPicksAfterRocr) {
  using hwloc_xml::rsmi_device;
  write_file({amd("c1", {rsmi_device(1, "b")}), amd("c6", {rsmi_device(2, "c")})}, {amd("d1", {rsmi_device(0, "a")})});
  EXPECT_EQ(planned({}), "d1 c1 c6");
  EXPECT_EQ(planned({{kCuda, "2,0"}}), "c6 d1");
  EXPECT_EQ(planned({{"ROCR_VISIBLE_DEVICES", "2,0"}, {"HIP_VISIBLE_DEVICES", "1"}, {kCuda, "0"}}), "d1");
  EXPECT_EQ(planned({{"ROCR_VISIBLE_DEVICES", "GPU-000000000000000b"}}), "c1");
}

TEST_F(GpusOfFile, EachPartitionOfAnAmdGpuGetsARank) {
  const auto partitions = [](int first, int count) {
    Objects devices;
    for (int index = first; index < first + count; ++index) devices.push_back(hwloc_xml::rsmi_device(index, ""));
    return devices;
  };
  // rsmi10 comes after rsmi9, not after rsmi1.
  write_file({amd("c1", partitions(8, 4))}, {amd("d1", partitions(0, 4)), amd("d6", partitions(4, 4))});
  EXPECT_EQ(planned({}), "d1 d1 d1 d1 d6 d6 d6 d6 c1 c1 c1 c1");
  const NodePlacement node = plan({{"ROCR_VISIBLE_DEVICES", "8,9,0"}});
  EXPECT_THAT(node.ranks.at(0).cpus, ElementsAre(0, 1));
  EXPECT_THAT(node.ranks.at(1).cpus, ElementsAre(2, 3));
  EXPECT_THAT(node.ranks.at(2).cpus, ElementsAre(4, 5, 6, 7));

  // An older lstopo puts all but the first partition on the bridge. One that has no GPU beside it still counts.
  hwloc_xml::Object bridge = amd("c1", partitions(0, 1));
  bridge.children = bridge.children + partitions(1, 2);
  write_file({bridge}, Objects{amd("d1", partitions(3, 1))} + partitions(4, 1));
  EXPECT_EQ(planned({}), "c1 c1 c1 d1 ?");
}

TEST(StepCgroup, V1) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo",
             "30 25 0:26 / /cg/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n31 25 0:27 / /cg/cpuset rw - cgroup "
             "cgroup rw,cpuset\n");
  root.write("/cg/cpuset/slurm/uid_7/job_9/step_0/cpuset.cpus", "0-1,8\n");
  root.write("/proc/self/cgroup", "4:cpu,cpuacct:/\n3:cpuset:/slurm/uid_7/job_9/step_0\n0::/\n");
  EXPECT_THAT(step_cgroup_cpus(root.path()), ElementsAre(0, 1, 8));
  root.write("/proc/self/cgroup", "4:cpu,cpuacct:/slurm/uid_7/job_9/step_0\n3:cpuset:/\n");
  EXPECT_THAT(step_cgroup_cpus(root.path()), IsEmpty());
}

TEST(StepCgroup, V2HasTheLimitOnTheTasksBranch) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo", "30 25 0:26 /system.slice /cg rw - cgroup2 none rw\n");
  root.write("/proc/self/cgroup", "0::/system.slice/job_9/step_3/slurm\n");
  root.write("/cg/job_9/step_3/slurm/cpuset.cpus.effective", "0-15\n");
  root.write("/cg/job_9/step_3/user/cpuset.cpus.effective", "4-5\n");
  root.write("/cg/job_9/step_3/user/cpuset.cpus", "\n");
  EXPECT_THAT(step_cgroup_cpus(root.path()), IsEmpty());
  root.write("/cg/job_9/step_3/user/cpuset.cpus", "4-7\n");
  EXPECT_THAT(step_cgroup_cpus(root.path()), ElementsAre(4, 5));
}

// That they confine a rank takes a kernel to show, and tests/vm does.
TEST(RankCgroups, LeaveNothingBehindWhereTheyCannotBeMade) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo", "30 25 0:26 / /cg rw - cgroup2 none rw\n");
  root.write("/proc/self/cgroup", "0::/mine\n");
  root.write("/cg/mine/cgroup.controllers", "cpuset memory\n");
  EXPECT_EQ(RankCgroups::create({{.cpus = {0}}, {.cpus = {1}}}, {}, root.path()), nullptr);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(root.path() + "/cg/mine"), {}), 1);
}

}  // namespace
}  // namespace dlrun
