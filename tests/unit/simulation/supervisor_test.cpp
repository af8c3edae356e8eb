// Tests of the coordinator and its agents together, in the simulation: blame, restarts, spares, reports and hangs.
#include "checks.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "seeds.hpp"
#include "simulation.hpp"

namespace dlrun {
namespace {

const unsigned kSupervisorSeeds = seed_count(500);

// One verdict, which every node that could hear it has exited with, and no rank left or signalled twice.
void expect_clean_end(const Simulation& job, int exit_code) {
  ASSERT_EQ(job.verdicts.size(), 1U);
  EXPECT_EQ(job.verdicts[0].exit_code, exit_code);
  for (const auto& node : job.nodes) {
    EXPECT_EQ(node.exit_code, node.linked ? exit_code : kExitFailure);
    EXPECT_THAT(node.ranks, IsEmpty());
    EXPECT_LE(std::count_if(node.signals.begin(), node.signals.end(), [](int s) { return s != SIGKILL; }), 1);
  }
}

TEST(Supervisor, NodesKeepTheirOrderHoweverTheyArrive) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 4);
    job.run();
    for (int i = 0; i < 4; ++i) ASSERT_THAT(job.nodes[i].ranks, ElementsAre(Key(2 * i), Key(2 * i + 1))) << seed;
    job.finish_training();
    job.run();
    expect_clean_end(job, 0);
    ASSERT_FALSE(job.listens) << "the nodes' next run would reach this coordinator";
  }
}

TEST(Supervisor, TheCulpritIsBlamedWhoeverIsHeardOfFirst) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 4);
    job.run();
    const int node = job.pick(4);
    job.fail_rank(node);
    job.run();
    expect_clean_end(job, Simulation::kExitCode);
    ASSERT_EQ(job.verdicts.at(0).report.at(0), fmt::format("rank {} on n{} exited with code 42", 2 * node, node))
        << seed;
  }
}

TEST(Supervisor, ALostNodeIsBlamedRatherThanItsPeers) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 3);
    job.run();
    const int node = job.pick(3);
    job.cut_link(node);
    job.run();
    expect_clean_end(job, kExitFailure);
    ASSERT_THAT(job.verdicts.at(0).report.at(0), StartsWith(fmt::format("lost n{0} (node {0})", node))) << seed;
  }
}

TEST(Supervisor, AStopRequestEndsTheJobOnceAllHaveJoined) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 3);
    while (!job.coordinator->has_member(0) || !job.coordinator->has_member(1) || !job.coordinator->has_member(2))
      job.run(1);
    job.run(job.pick(12));
    job.coordinator->request_stop(SIGTERM);
    job.nodes[job.pick(3)].agent.request_stop(SIGTERM);
    job.run();
    expect_clean_end(job, 128 + SIGTERM);
  }
}

CoordinatorConfig with(int max_restarts, int spares = 0, NodeRange agents = {}) {
  CoordinatorConfig config;
  config.options.max_restarts = max_restarts;
  config.options.spares = spares;
  config.rules.agents = agents;
  config.last_call = std::chrono::seconds(30);
  return config;
}

TEST(Restarts, AreCountedForTheJobAndGetAFreshPort) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 3, with(2));
    for (int failure = 0; failure < 3; ++failure) {
      job.run();
      ASSERT_EQ(job.training_nodes(), 3) << seed;
      job.fail_rank(failure);
    }
    job.run();
    std::set<int> ports;
    for (const auto& [attempt, order] : job.starts) ports.insert(order.master_port);
    ASSERT_EQ(ports.size(), 3U) << seed;
    ASSERT_FALSE(job.had_two_worlds()) << seed;
    ASSERT_THAT(job.verdicts.at(0).report,
                AllOf(Contains(StartsWith("rank 4 on n2")), Contains("gave up after 2 restarts")));
  }
}

TEST(Restarts, ASpareReplacesANodeLostAtAnyPointOfARestart) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 4, with(1, 1));
    job.run();
    job.fail_rank(job.pick(3));
    job.run(job.pick(50));
    job.cut_link(job.pick(4));
    job.run();
    ASSERT_EQ(job.training_nodes(), 3) << seed;
    ASSERT_FALSE(job.had_two_worlds()) << seed;
    job.finish_training();
    job.run();
    ASSERT_EQ(job.verdicts.at(0).exit_code, 0) << seed;
  }
}

TEST(Restarts, AnElasticJobShrinksAndGrowsWithoutSpendingAny) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 3, with(0, 0, {2, 4}));
    job.run();
    job.cut_link(job.pick(3));
    job.run();
    ASSERT_EQ(job.starts.back().second.rank_counts, "2(x2)") << seed;
    job.add_node({2, 4});
    job.run(job.pick(5));
    job.add_node({2, 4});
    job.run();
    ASSERT_EQ(job.training_nodes(), 4) << seed;
    ASSERT_FALSE(job.had_two_worlds()) << seed;
  }
}

TEST(Restarts, RanksThatLoseANodeWhichLeavesHaveNotFailed) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 3, with(0, 0, {2, 3}));
    job.run();
    job.nodes[job.pick(3)].agent.request_stop(SIGTERM);
    job.let_peers_fail();
    job.run();
    ASSERT_EQ(job.training_nodes(), 2) << seed;
  }
}

TEST(Restarts, WaitForAStalledReader) {
  Simulation job(1, 2, with(1));
  job.run();
  job.nodes[1].reader_stalls = true;
  job.fail_rank(0);
  job.run();
  ASSERT_EQ(job.training_nodes(), 0);
  job.nodes[1].reader_stalls = false;
  job.run();
  EXPECT_EQ(job.training_nodes(), 2);
}

TEST(Restarts, ASpareReplacesANodeThatCannotStartItsRanks) {
  Simulation job(1, 3, with(0, 1));
  job.nodes[1].disk_is_full = true;
  job.run();
  EXPECT_THAT(job.said, Contains("the disk is full"));
  EXPECT_EQ(job.starts.back().second.hosts, "n[0,2]");
}

TEST(Restarts, AFixedMasterHoldsUntilRank0Moves) {
  CoordinatorConfig config = with(1, 1);
  config.user_environment = {{"MASTER_ADDR", "n0-ib"}};
  Simulation job(1, 3, config);
  job.run();
  job.fail_rank(1);
  job.run();
  EXPECT_EQ(job.starts.back().second.master_address, "n0-ib");
  job.cut_link(0);
  job.run();
  EXPECT_EQ(job.starts.back().second.master_address, "n1");
  EXPECT_THAT(job.said, Contains("rank 0 is on n1 now, so the master is no longer n0-ib"));
}

TEST(Restarts, AnUnfitNodeMakesRoomInAnElasticJob) {
  CoordinatorConfig config = with(0, 0, {2, 3});
  config.options.check = true;
  Simulation job(1, 3, config);
  job.nodes[1].problem = "no GPU answers";
  job.run();
  EXPECT_EQ(job.nodes[1].exit_code, kExitFailure);
  job.add_node({2, 3});
  job.run();
  EXPECT_EQ(job.training_nodes(), 3);
}

TEST(Restarts, NoneFollowsAStopRequestWheneverItComes) {
  for (unsigned seed = 0; seed < kSupervisorSeeds; ++seed) {
    Simulation job(seed, 2, with(9));
    job.run();
    job.fail_rank(0);
    job.run(job.pick(30));
    job.coordinator->request_stop(SIGTERM);
    job.run();
    ASSERT_THAT(job.verdicts.at(0).exit_code, testing::AnyOf(Simulation::kExitCode, 128 + SIGTERM)) << seed;
    ASSERT_EQ(job.training_nodes(), 0) << seed;
  }
}

TEST(Restarts, NoneWaitsForANodeThatSrunOrMpirunStarted) {
  CoordinatorConfig config = with(3);
  config.started_together = true;
  config.options.node_timeout = std::chrono::seconds(5);
  Simulation job(1, 2, config);
  job.run();
  job.cut_link(1);
  job.run(10000, std::chrono::seconds(30));
  expect_clean_end(job, kExitFailure);
  EXPECT_EQ(job.verdicts.at(0).report.back(), "cannot restart: the job needs 2 nodes, and has 1");
}

TEST(Reports, NameEveryLostNodeInAFewLines) {
  Simulation job(1, 60);
  job.run();
  for (int node = 1; node < 59; ++node) job.cut_link(node);
  job.cut_link(59);
  job.run(1000000);
  EXPECT_THAT(job.said, ElementsAre("login has no contact with n[1-59]; waiting up to 300 s (--node-timeout)"));
  const auto& report = job.verdicts.at(0).report;
  const std::string& first = job.verdicts.at(0).cause.host;
  std::vector<std::string> others;
  for (int node = 1; node < 60; ++node) others.push_back(fmt::format("n{}", node));
  ASSERT_EQ(std::erase(others, first), 1U);
  EXPECT_THAT(report, AllOf(Contains(StartsWith("lost " + first + " ")), Contains("also lost " + name_hosts(others))));
}

TEST(Reports, NameEveryUnfitNodeInAFewLines) {
  CoordinatorConfig config;
  config.options.check = true;
  Simulation job(1, 60, config);
  for (auto& node : job.nodes) node.problem = "no GPU answers";
  job.run();
  EXPECT_THAT(job.said, IsEmpty());
  const auto& report = job.verdicts.at(0).report;
  EXPECT_EQ(report.at(0), "n0 (node 0) failed its check: no GPU answers");
  EXPECT_EQ(report.at(5), "n[5-59] failed the check too");
}

TEST(Reports, FoldANoticeThatEveryNodeGives) {
  Simulation job(1, 60);
  job.run();
  for (int node = 0; node < 60; ++node) job.nodes[node].send({0, Notice{fmt::format("no space on n{}", node)}});
  job.run();
  ASSERT_EQ(job.said.size(), 5U);
  EXPECT_EQ(job.said.back(), "no space on further nodes");
  for (int i = 0; i < 200; ++i) job.nodes[0].send({0, Notice{std::to_string(i)}});
  job.run();
  EXPECT_EQ(job.said.back(), "further notices are left out");
}

TEST(Restarts, ACrashLoopBacksOffAndAHealthyRunEndsThat) {
  using namespace std::chrono_literals;
  RestartPolicy policy(100, 0);
  for (const Duration pause : {0ms, 250ms, 500ms, 1000ms}) EXPECT_EQ(policy.take(1s), pause);
  for (int i = 0; i < 50; ++i) policy.take(1s);
  EXPECT_EQ(policy.take(1s), 60s);
  EXPECT_EQ(policy.take(1h), 0s);
}

TEST(Hangs, AreDeclaredOnlyOnceAllAreSilent) {
  CoordinatorConfig config;
  config.options.hang_timeout = std::chrono::minutes(1);
  Simulation job(1, 3, config);
  job.is_printing = true;
  job.run();
  ASSERT_THAT(job.verdicts, IsEmpty());
  job.is_printing = false;
  job.run();
  expect_clean_end(job, kExitTimeout);
}

}  // namespace
}  // namespace dlrun
