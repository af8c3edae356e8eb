// The planners, on made-up machines.
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "checks.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/placement/core_plan.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/plan_node.hpp"
#include "dlrun/placement/plan_task.hpp"
#include "dlrun/placement/read_node.hpp"
#include "fake_root.hpp"

namespace dlrun {
namespace {

// Two NUMA nodes to a package, and the threads of a core numbered in a row. A GPU on node -1 is attached to all CPUs.
NodeFindings make_node(int nodes, int cores_per_node, int threads, const std::vector<int>& gpu_nodes) {
  NodeFindings node;
  for (int numa = 0; numa < nodes; ++numa) {
    node.numa.push_back(numa);
    for (int other = 0; other < nodes; ++other) {
      node.machine.numa_distances[numa][other] = (numa != other ? 12 : 0) + (numa / 2 != other / 2 ? 20 : 0);
    }
    for (int i = 0; i < cores_per_node; ++i) {
      Core& core = node.machine.cores.emplace_back(Core{std::vector<int>(threads), numa});
      std::iota(core.cpus.begin(), core.cpus.end(), static_cast<int>(node.cpus.size()));
      add_to(node.cpus, core.cpus);
    }
  }
  for (const int numa : gpu_nodes) {
    const std::size_t index = node.visible.gpus.size();
    PciDevice& gpu = node.machine.accelerators.emplace_back(PciDevice{format_pci_address(0, index, 0, 0)});
    for (const Core& core : node.machine.cores) {
      if (numa < 0 || core.numa == numa) add_to(gpu.cpus, core.cpus);
    }
    node.visible.gpus.push_back({std::to_string(index), gpu.address});
  }
  node.visible.variable = "CUDA_VISIBLE_DEVICES";
  return node;
}

// CPUs 0-7 are on node 0, with GPUs 2 and 3. CPUs 8-15 are on node 1, with GPUs 0 and 1.
NodeFindings crossed(const char* granted = "0-15") {
  NodeFindings node = make_node(2, 4, 2, {1, 1, 0, 0});
  node.cpus = parse_ranges(granted, kMaxCpu).value_or(std::vector<int>());
  return node;
}

NodeRequest in_slurm(const Options& options = {}) {
  return {.options = options, .environment = {{"SLURM_JOB_ID", "1"}}, .host = "n1"};
}

// CPUs@NUMA for each rank.
std::string text_of(const NodePlacement& node) {
  std::vector<std::string> ranks;
  ranks.reserve(node.ranks.size());
  for (const auto& rank : node.ranks) ranks.push_back(format_ranges(rank.cpus) + "@" + format_ranges(rank.numa));
  return join(ranks, " ");
}

TEST(CorePlan, FollowsTheGpusRatherThanTheNumbers) {
  const NodePlacement plan = plan_node(in_slurm({.bind = Bind::kStrict}), crossed(), 4);
  EXPECT_EQ(text_of(plan), "8-11@1 12-15@1 0-3@0 4-7@0");
  EXPECT_THAT(plan.notices, IsEmpty());
}

TEST(CorePlan, FewerRanksStayBesideTheGpusTheyOpenAndUseEveryCore) {
  EXPECT_EQ(text_of(plan_node(in_slurm(), crossed(), 2)), "0-3,8-11@0-1 4-7,12-15@0-1");
  EXPECT_EQ(plan_node(in_slurm(), crossed(), 1).ranks[0].gpus.size(), 4);
}

TEST(CorePlan, MoreRanksThanGpusIsSaid) {
  const NodePlacement plan = plan_node(in_slurm(), crossed(), 8);
  EXPECT_EQ(text_of(plan), "8-9@1 10-11@1 0-1@0 2-3@0 12-13@1 14-15@1 4-5@0 6-7@0");
  EXPECT_THAT(plan.notices, ElementsAre(AllOf(HasSubstr("8 ranks share 4 GPUs on n1"), HasSubstr("visibility=own"))));
}

TEST(CorePlan, SlurmsDefaultOfAThreadEachIsSaidWithTheFlag) {
  const NodePlacement plan = plan_node(in_slurm(), crossed("0-1,8-9"), 4);
  EXPECT_EQ(text_of(plan), "8@1 9@1 0@0 1@0");
  EXPECT_THAT(plan.notices, ElementsAre(AllOf(HasSubstr("a single CPU"), HasSubstr("--cpus-per-task"))));
}

TEST(CorePlan, FarCoresAreSharedEvenlyAndStrictRefusesThem) {
  const NodePlacement plan = plan_node(in_slurm(), crossed("0-7"), 4);
  EXPECT_EQ(text_of(plan), "4-5@0 6-7@0 0-1@0 2-3@0");
  EXPECT_THAT(plan.notices, ElementsAre(HasSubstr("no CPU near GPU 0-1 on n1")));
  EXPECT_THAT(error_of([] { plan_node(in_slurm({.bind = Bind::kStrict}), crossed("0-7"), 4); }),
              AllOf(StartsWith("exit 125: --bind=strict refuses"), HasSubstr("GPU 0-1"), HasSubstr("--bind=auto")));
}

TEST(CorePlan, ALopsidedGrantStarvesNoRank) {
  NodeFindings node = make_node(2, 15, 1, {0, 1});
  node.cpus.resize(16);
  EXPECT_EQ(text_of(plan_node(in_slurm(), node, 2)), "0-11@0 12-15@0-1");
}

TEST(CorePlan, RanksWithoutGpusSpreadOverNumaNodes) {
  EXPECT_EQ(text_of(plan_node({}, make_node(2, 4, 1, {}), 4)), "0-1@0 2-3@0 4-5@1 6-7@1");
}

TEST(CorePlan, AGpuThatCannotBeFoundIsSaid) {
  NodeFindings node = crossed();
  node.visible.gpus[1].pci = "";
  EXPECT_THAT(plan_node(in_slurm(), node, 4).notices, ElementsAre(HasSubstr("which cores are near GPU 1 on n1")));
}

TEST(CorePlan, MemoryThatIsNotOursIsNotPreferred) {
  NodeFindings node = crossed();
  node.numa = {0};
  EXPECT_EQ(text_of(plan_node(in_slurm(), node, 4)), "8-11@ 12-15@ 0-3@0 4-7@0");
}

NodePlacement task_that_sees(const std::vector<int>& gpus, int local_rank, int rank_count) {
  const NodeFindings node = crossed();
  VisibleGpus seen;
  for (const int gpu : gpus) seen.gpus.push_back({std::to_string(seen.gpus.size()), node.visible.gpus[gpu].pci});
  return plan_task(in_slurm(), node, seen, local_rank, rank_count);
}

TEST(TaskPlan, AnIsolatedTaskIsBoundBesideWhicheverGpusSlurmGaveIt) {
  EXPECT_EQ(text_of(task_that_sees({2}, 0, 4)), "0-3@0");
  EXPECT_EQ(text_of(task_that_sees({0}, 1, 4)), "8-11@1");
  EXPECT_EQ(text_of(task_that_sees({2, 3}, 0, 2)), "0-7@0");
  EXPECT_TRUE(task_that_sees({2}, 3, 4).ranks[0].sees_only_its_gpus);
}

TEST(TaskPlan, TasksThatShareGpusKeepSlurmsCpus) {
  const NodePlacement plan = task_that_sees({2, 3}, 1, 4);
  EXPECT_EQ(text_of(plan), "@");
  EXPECT_THAT(plan.notices,
              ElementsAre(HasSubstr("see 2 each, so cuda:LOCAL_RANK does not exist"), HasSubstr("keep Slurm's CPUs")));
}

TEST(TaskPlan, ALoneTaskHasEveryCoreWhateverItSees) {
  const NodePlacement plan = task_that_sees({2}, 0, 1);
  EXPECT_EQ(text_of(plan), "0-15@0-1");
  EXPECT_THAT(plan.notices, IsEmpty());
}

TEST(TaskPlan, CoresBesideGpusThatNoTaskSeesAreNotLeftIdleInSilence) {
  EXPECT_THAT(task_that_sees({2}, 0, 4).notices, IsEmpty());
  EXPECT_THAT(task_that_sees({2}, 0, 2).notices,
              ElementsAre(AllOf(HasSubstr("2 tasks on n1 see only some of the step's 4 GPUs"), HasSubstr("idle"))));
}

TEST(TaskPlan, AVariableThatHidesATasksGpuIsSaid) {
  const VisibleGpus seen{.notice = "CUDA_VISIBLE_DEVICES holds '1'"};
  EXPECT_THAT(plan_task(in_slurm(), crossed(), seen, 1, 4).notices,
              testing::Contains("on n1, CUDA_VISIBLE_DEVICES holds '1'"));
}

TEST(RankPlan, TellsARankWhereItIs) {
  const auto echo_gpu = [](const Job& /*job*/, const Rank& rank) {
    return FrameworkVariables{{{"LOCAL_RANK", std::to_string(rank.local)}, {"GPUS", format_ranges(rank.gpus)}}};
  };
  const auto variables = [&](GpuVisibility visibility, const Environment& inherited) {
    Placement placement = plan_node(in_slurm({.gpu_visibility = visibility}), crossed(), 4).ranks[3];
    placement.nics = {"mlx5_0", "mlx5_1"};
    return plan_rank({"echo", nullptr, echo_gpu}, {}, {.local = 3}, {.placement = placement}, inherited).set;
  };
  Environment expected{{"DL_DEFAULTS", "CUDA_DEVICE_ORDER=PCI_BUS_ID PYTHONUNBUFFERED=1"},
                       {"PYTHONUNBUFFERED", "1"},
                       {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                       {"DL_GPU_PCI", "0000:03:00.0"},
                       {"DL_NICS", "mlx5_0,mlx5_1"},
                       {"DL_LOCAL_INDEX", "3"},
                       {"DL_ROLE", "default"},
                       {"LOCAL_RANK", "3"},
                       {"GPUS", "3"}};
  EXPECT_EQ(variables(GpuVisibility::kAll, {}), expected);
  expected["LOCAL_RANK"] = expected["GPUS"] = "0";
  expected["CUDA_VISIBLE_DEVICES"] = "3";
  EXPECT_EQ(variables(GpuVisibility::kOwn, {}), expected);
  EXPECT_FALSE(variables(GpuVisibility::kAll, {{"CUDA_DEVICE_ORDER", "FASTEST_FIRST"}}).contains("CUDA_DEVICE_ORDER"));
}

TEST(TopologyFile, ABadOneIsAUsageErrorThatNamesIt) {
  const FakeRoot root;
  for (const auto& [file, fault] :
       Environment{{root.path() + "/missing.xml", "No such file"},
                   {root.write("/empty.xml", ""), "is not XML that hwloc"},
                   {root.write("/cut.xml", "<topology version=\"2.0\"><object ty"), "is not XML"},
                   {"/dev/zero", "larger than 16 MiB"}}) {
    const NodeRequest request{.options = {.topology = file}, .from_file_only = true};
    EXPECT_THAT(error_of([&] { place_node(request, 1); }),
                AllOf(StartsWith("exit 2"), HasSubstr(file), HasSubstr(fault)));
  }
}

struct Case {
  NodeFindings node;
  std::vector<int> gpu_nodes;  // One rank for each.
  std::vector<Core> granted_cores;
};

Case any_case(bool whole) {
  const auto up_to = [](int first, int last) { return *rc::gen::resize(100, rc::gen::inRange(first, last + 1)); };
  const int nodes = up_to(1, 8);
  Case c{.gpu_nodes = std::vector<int>(up_to(2, 12))};
  for (int& numa : c.gpu_nodes) numa = up_to(whole ? 0 : -1, nodes - 1);
  c.node = make_node(nodes, whole ? up_to(12, 16) : up_to(1, 8), up_to(1, 4), c.gpu_nodes);
  const int percent = whole ? 100 : up_to(5, 100);
  std::erase_if(c.node.cpus, [&](int /*cpu*/) { return percent < 100 && up_to(1, 100) > percent; });
  RC_PRE(!c.node.cpus.empty());
  for (const Core& core : c.node.machine.cores) {
    if (auto cpus = common(core.cpus, c.node.cpus); !cpus.empty()) c.granted_cores.push_back({cpus, core.numa});
  }
  return c;
}

NodePlacement plan_of(const Case& c) { return plan_node({}, c.node, static_cast<int>(c.gpu_nodes.size())); }

std::ptrdiff_t cores_held(const Case& c, const Placement& rank) {
  return std::count_if(c.granted_cores.begin(), c.granted_cores.end(),
                       [&](const Core& core) { return !common(core.cpus, rank.cpus).empty(); });
}

RC_GTEST_PROP(CorePlan, CoversTheGrantWithoutOverlapWhereThereIsEnough, ()) {
  const Case c = any_case(/*whole=*/false);
  std::vector<int> used;
  std::size_t cpus = 0;
  std::size_t cores = 0;
  for (const Placement& rank : plan_of(c).ranks) {
    RC_ASSERT(!rank.cpus.empty());
    add_to(used, rank.cpus);
    cpus += rank.cpus.size();
    cores += cores_held(c, rank);
  }
  RC_ASSERT(used == c.node.cpus);
  if (used.size() >= c.gpu_nodes.size()) RC_ASSERT(cpus == used.size());
  if (c.granted_cores.size() >= c.gpu_nodes.size()) RC_ASSERT(cores == c.granted_cores.size());
}

RC_GTEST_PROP(CorePlan, EquallyPlacedRanksDifferByAtMostACoreAndNoneStarves, ()) {
  const Case c = any_case(/*whole=*/false);
  RC_PRE(c.granted_cores.size() >= c.gpu_nodes.size());
  const auto ranks = plan_of(c).ranks;
  for (std::size_t a = 0; a < ranks.size(); ++a) {
    RC_ASSERT(2 * cores_held(c, ranks[a]) >= std::ssize(c.granted_cores) / std::ssize(ranks));
    for (std::size_t b = 0; b < a; ++b) {
      if (c.gpu_nodes[a] == c.gpu_nodes[b]) RC_ASSERT(std::abs(cores_held(c, ranks[a]) - cores_held(c, ranks[b])) <= 1);
    }
  }
}

RC_GTEST_PROP(CorePlan, OnAWholeMachineEveryRankIsNearItsGpu, ()) {
  const Case c = any_case(/*whole=*/true);
  const NodePlacement plan = plan_of(c);
  for (std::size_t i = 0; i < plan.ranks.size(); ++i) RC_ASSERT(holds(plan.ranks[i].numa, c.gpu_nodes[i]));
  RC_ASSERT(plan.notices.empty());
}

RC_GTEST_PROP(CorePlan, ARankIsFarOnlyForWantOfNearCoresAndNeverInSilence, ()) {
  const Case c = any_case(/*whole=*/false);
  const NodePlacement plan = plan_of(c);
  for (std::size_t i = 0; i < plan.ranks.size(); ++i) {
    const int home = c.gpu_nodes[i];
    if (home < 0 || holds(plan.ranks[i].numa, home)) continue;
    const auto near =
        std::count_if(c.granted_cores.begin(), c.granted_cores.end(), [&](auto& core) { return core.numa == home; });
    RC_ASSERT(near < std::count(c.gpu_nodes.begin(), c.gpu_nodes.end(), home));
    RC_ASSERT(plan.notices.size() == 1U);
  }
}

}  // namespace
}  // namespace dlrun
