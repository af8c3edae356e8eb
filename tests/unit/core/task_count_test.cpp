#include "dlrun/slurm/task_count.hpp"

#include "checks.hpp"

namespace dlrun::slurm {
namespace {

constexpr int kOld = 2205;
constexpr int kNew = 2605;

TEST(SlurmTasks, GpusAreCountedInEverySpelling) {
  const std::map<std::string, int> cases{{"gpu", 1},
                                         {"gres:gpu:4", 4},
                                         {"gres/gpu:a100", 1},
                                         {"gres/gpu=3", 3},
                                         {"gpu:1g.5gb:2,gpu:v100:1", 3},
                                         {"gres/gpumem:4,nic:1", 0},
                                         {"gpu:a100:5(IDX:0-3,6),shard:9", 5},
                                         {"", 0}};
  for (const auto& [tres, count] : cases) EXPECT_EQ(count_gpus(tres), count) << tres;
}

TEST(SlurmTasks, ACountFromTheUserStands) {
  for (const char* name : {"ntasks", "ntasks-per-node", "ntasks-per-gpu", "ntasks-per-socket", "multi-prog"}) {
    for (const bool inherited : {false, true}) {
      EXPECT_THAT(plan_tasks({{"gpus-per-node", {"8"}}, {name, {"2", inherited}}}, {}, kNew).set, IsEmpty()) << name;
    }
  }
}

TEST(SlurmTasks, ANewJobWithoutANodeCountGetsItsTotalToo) {
  EXPECT_THAT(plan_tasks({{"gpus-per-node", {"4"}}}, {}, kOld).set,
              ElementsAre(Pair("ntasks-per-node", "4"), Pair("ntasks", "4")));
  for (const char* name : {"nodes", "nodelist", "nodefile"}) {
    EXPECT_THAT(plan_tasks({{"gpus-per-node", {"4"}}, {name, {"2"}}}, {}, kOld).set,
                ElementsAre(Pair("ntasks-per-node", "4")));
  }
}

TEST(SlurmTasks, AskingForNoGpuOverridesTheJobs) {
  const Allocation job{.nodes = {{"a", 8, 8}}, .tres_per_node = "gres/gpu:8"};
  EXPECT_THAT(plan_tasks({}, job, kNew).set, ElementsAre(Pair("ntasks-per-node", "8")));
  EXPECT_THAT(plan_tasks({{"gres", {"none"}}}, job, kNew).set, IsEmpty());
}

TEST(SlurmTasks, ATypedCountIsTheUsersEvenIfItEqualsOurs) {
  const Allocation job{
      .nodes = {{"a", 8, 8}, {"b", 8, 8}}, .tres_per_node = "gpu:8", .tasks = 16, .count_is_ours = true};
  EXPECT_THAT(plan_tasks({{"nodes", {"1"}}, {"ntasks", {"16", true}}}, job, kNew).reset, ElementsAre("ntasks"));
  EXPECT_THAT(plan_tasks({{"nodes", {"1"}}, {"ntasks", {"16", false}}}, job, kNew).set, IsEmpty());
}

TEST(SlurmTasks, OneNodeShortOfCpusIsEnoughToOvercommit) {
  const Allocation job{.nodes = {{"a", 6, 8}, {"b", 6, 4}}, .tres_per_job = "gpu:12"};
  const TaskPlan plan = plan_tasks({}, job, kNew);
  EXPECT_THAT(plan.set, AllOf(Contains(Pair("nodelist", "a,a,a,a,a,a,a,a,b,b,b,b")), Contains(Key("overcommit"))));
  EXPECT_THAT(plan.advice, HasSubstr("--cpus-per-gpu"));
}

TEST(SlurmTasks, AJobSizedForTorchrunIsToldToSplitItsCpus) {
  const Allocation job{.nodes = {{"a", 16, 8}}, .tres_per_node = "gpu:8"};
  EXPECT_THAT(plan_tasks({{"cpus-per-task", {"16"}}}, job, kNew).advice,
              HasSubstr("--ntasks-per-node=8 with -c2 in place of -c16"));
}

TEST(SlurmTasks, AReleaseThatCannotGiveTheLayoutIsRefusedWithACommand) {
  const GivenOptions given{{"gpus", {"a100:2,v100:2"}}};
  EXPECT_THAT(error_of([&] { plan_tasks(given, {}, kOld); }),
              AllOf(StartsWith("exit 2"), HasSubstr("--gpus-per-node=")));
  EXPECT_THAT(plan_tasks(given, {}, kNew).set, Contains(Pair("ntasks", "4")));
}

TEST(SlurmTasks, EachReleaseGetsItsOwnSpellingOfGpusPerTask) {
  const Allocation job{.nodes = {{"a", 8, 8}}, .tres_per_job = "gpu:8"};
  const GivenOptions given{{"gpus", {"4"}}};
  EXPECT_THAT(plan_tasks(given, job, kOld).set, Contains(Pair("gpus-per-task", "1")));
  EXPECT_THAT(plan_tasks(given, job, 2302).set, Contains(Pair("tres-per-task", "gres:gpu:1")));
  EXPECT_THAT(plan_tasks(given, job, 2311).set, Contains(Pair("tres-per-task", "gres/gpu:1")));
}

TEST(SlurmTasks, StepsThatMayRunSideBySideAreNotGivenAllOfAWholeNodesGpus) {
  const Allocation job{.nodes = {{"a", 16, 8}, {"b", 16, 8}}};
  EXPECT_THAT(plan_tasks({{"ntasks", {"16"}}}, job, kNew).set, ElementsAre(Pair("gpus-per-node", "8")));
  EXPECT_THAT(plan_tasks({{"ntasks", {"2"}}}, job, kNew).set, IsEmpty());
}

TEST(SlurmTasks, IdleAndSharedGpusAreNamed) {
  EXPECT_THAT(describe_mismatch({{"a", 8}, {"b", 2}}, {.per_node = 8}, {}).value(),
              HasSubstr("on b: 6 GPUs will be idle"));
  EXPECT_THAT(describe_mismatch({{"a", 11}, {"b", 1}}, {.total = 12}, {.nodes = {{"a", 0, 8}, {"b", 0, 4}}}).value(),
              HasSubstr("share"));
  EXPECT_THAT(
      describe_mismatch({{"a", 1}}, {.per_task = 8}, {}).value(),
      HasSubstr("7 GPUs will be idle unless a rank drives several; for a rank per GPU, give --gpus-per-node=8"));
  EXPECT_FALSE(describe_mismatch({{"a", 4}}, {}, {}));
}

}  // namespace
}  // namespace dlrun::slurm
