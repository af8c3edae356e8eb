#include "dlrun/job/rank_plan.hpp"

#include "checks.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "dlrun/slurm/step_variables.hpp"

namespace dlrun {
namespace {

RankPlan plan(const char* name, const Environment& inherited, const Options& options = {}) {
  const Framework& framework = find_framework(name);
  const Job job = framework.layout(
      {.options = options, .nodes = {{"a", 4}, {"b", 4}, {"c", 3}}, .master = {"a", 2000}, .run_id = "7.0"});
  return plan_rank(framework, job, {.global = 9, .local = 1, .node = 2}, {.interface = "eth0"}, inherited);
}

TEST(RankPlan, UnevenNodesGiveEachItsOwnLocalSize) {
  EXPECT_THAT(plan("torch", {}).set, testing::IsSupersetOf(Environment{{"RANK", "9"},
                                                                       {"WORLD_SIZE", "11"},
                                                                       {"LOCAL_RANK", "1"},
                                                                       {"LOCAL_WORLD_SIZE", "3"},
                                                                       {"NODE_RANK", "2"},
                                                                       {"GROUP_RANK", "2"},
                                                                       {"GROUP_WORLD_SIZE", "3"}}));
}

TEST(RankPlan, IdentityIsOverwrittenAndTuningIsKept) {
  const auto set =
      plan("torch", {{"RANK", "5"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}, {"OMP_NUM_THREADS", "7"}}).set;
  EXPECT_THAT(set, AllOf(Contains(Pair("RANK", "9")), Contains(Pair("TORCHELASTIC_USE_AGENT_STORE", "False")),
                         Not(Contains(Key("OMP_NUM_THREADS")))));
}

TEST(RankPlan, GenericHasNoFrameworksExtras) {
  EXPECT_THAT(plan("generic", {}).set, Not(Contains(Key(testing::AnyOf(StartsWith("TORCH"), "OMP_NUM_THREADS")))));
}

TEST(RankPlan, NcclIsNarrowedOnlyOnRequest) {
  EXPECT_THAT(plan("torch", {}).set,
              AllOf(Contains(Pair("GLOO_SOCKET_IFNAME", "eth0")), Not(Contains(Key("NCCL_SOCKET_IFNAME")))));
  EXPECT_THAT(plan("torch", {}, {.iface = "eth0"}).set, Contains(Pair("NCCL_SOCKET_IFNAME", "=eth0")));
}

TEST(RankPlan, ANestedLaunchSeesOnlyTheUsersChoices) {
  const RankPlan outer = plan("torch", {{"DLRUN_IFACE", "eth0"}});
  EXPECT_THAT(outer.unset, ElementsAre("DLRUN_IFACE"));
  Environment inside = outer.set;
  inside["OMP_NUM_THREADS"] = "4";
  EXPECT_THAT(without_leftovers(inside),
              AllOf(Contains(Pair("OMP_NUM_THREADS", "4")),
                    Not(Contains(Key(testing::AnyOf("MASTER_ADDR", "MASTER_PORT", "GLOO_SOCKET_IFNAME"))))));
}

TEST(SlurmStep, ReachesANodeWhole) {
  const slurm::Step sent{{{"iface", {"ib0"}}}, {{"gpu9", 2}, {"gpu2", 1}}, "192.0.2.9", {2001, 2000}, "7.0"};
  Environment environment = slurm::step_to_variables(sent);
  const slurm::Step got = slurm::step_from_variables(environment);
  EXPECT_EQ(slurm::step_to_variables(got), environment);
  EXPECT_THAT(got.ports, ElementsAre(2001, 2000));
  environment.insert(
      {{"SLURM_PROCID", "2"}, {"SLURM_LOCALID", "0"}, {"SLURM_NODEID", "0"}, {"SLURMD_NODENAME", "gpu2"}});
  EXPECT_EQ(slurm::task_rank(environment, got.nodes).node, 1);
}

TEST(NestedLauncher, IsFoundBehindWrappers) {
  EXPECT_EQ(find_nested_launcher({"/opt/bin/torchrun", "a.py"}), "torchrun");
  EXPECT_EQ(find_nested_launcher({"env", "A=1", "uv", "run", "torchrun", "a.py"}), "torchrun");
  EXPECT_EQ(find_nested_launcher({"python3", "-u", "-m", "torch.distributed.run"}), "torch.distributed.run");
  EXPECT_EQ(find_nested_launcher({"bash", "-lc", "exec accelerate launch a.py"}), "accelerate launch");
}

TEST(NestedLauncher, IsNeverFoundAmongTheProgramsArguments) {
  EXPECT_FALSE(find_nested_launcher({"python", "a.py", "-m", "torch.distributed.run", "torchrun"}));
  EXPECT_FALSE(find_nested_launcher({"echo", "torchrun"}));
  EXPECT_FALSE(find_nested_launcher({"python", "-m"}));
  EXPECT_FALSE(find_nested_launcher({}));
}

}  // namespace
}  // namespace dlrun
