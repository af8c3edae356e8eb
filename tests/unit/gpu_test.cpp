// From a grant to a PCI address, and the cgroup files around it. Drivers are stand-ins, except in the last test.
#include <dlfcn.h>

#include <array>

#include "checks.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/plan_task.hpp"
#include "dlrun/placement/read_node.hpp"
#include "fake_root.hpp"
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
  EXPECT_EQ(buses(step_gpus(inventory, {{kCuda, "0,1"}, {"SLURM_STEP_GPUS", "2,3"}}).gpus), "41 81");
  EXPECT_EQ(buses(step_gpus(inventory, {{kCuda, "2,3"}, {"SLURM_STEP_GPUS", "2,3"}}).gpus), "81 82");
  EXPECT_EQ(buses(step_gpus(inventory, {}).gpus), "");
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

// The runtime's device numbers are those of the driver library below it. CUDA reads its variables once per process.
std::string addresses_from_cuda(const Environment& environment) {
  return run_unprivileged("CUDA", {std::nullopt, std::chrono::minutes(2), 1 << 16}, [&] {
    for (const auto& [name, value] : environment) ::setenv(name.c_str(), value.c_str(), 1);
    void* cuda = ::dlopen("libcuda.so.1", RTLD_NOW);
    if (cuda == nullptr) return std::string();
    const auto init = reinterpret_cast<int (*)(unsigned)>(::dlsym(cuda, "cuInit"));
    const auto get = reinterpret_cast<int (*)(int*, int)>(::dlsym(cuda, "cuDeviceGet"));
    const auto get_address = reinterpret_cast<int (*)(char*, int, int)>(::dlsym(cuda, "cuDeviceGetPCIBusId"));
    std::vector<std::string> addresses;
    std::array<char, 32> text{};
    for (int index = 0, device = 0; init(0) == 0 && get(&device, index) == 0; ++index) {
      get_address(text.data(), text.size(), device);
      for (char& c : text) c = static_cast<char>(std::tolower(c));
      addresses.emplace_back(text.data());
    }
    return join(addresses, ",");
  });
}

TEST(RealGpu, HasTheAddressThatCudaGives) {
  Environment environment = to_environment(environ);
  environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  if (addresses_from_cuda(environment).empty()) GTEST_SKIP() << "this machine has no CUDA GPU";
  const auto ours = [&] { return join(place_node({.environment = environment}, 1).ranks[0].gpu_addresses(), ","); };
  EXPECT_EQ(ours(), addresses_from_cuda(environment));

  std::vector<std::string> reversed;
  for (const auto& gpu : visible_gpus(read_gpu_inventory(""), environment).gpus)
    reversed.insert(reversed.begin(), gpu.name);
  environment[kCuda] = join(reversed, ",");
  EXPECT_EQ(ours(), addresses_from_cuda(environment));
}

}  // namespace
}  // namespace dlrun
