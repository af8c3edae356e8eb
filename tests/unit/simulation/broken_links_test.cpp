// Links that break and heal, in jobs without etcd: ranks run on where they can, nothing is lost or doubled, a dead node
// is replaced in time, and there are never two worlds.
#include "checks.hpp"
#include "seeds.hpp"
#include "simulation.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kLinkSeeds = 40;
constexpr const char* kLogin = Simulation::kHost;

// Of four nodes.
CoordinatorConfig job_with(int spares, NodeRange agents = {4, 4}, int max_restarts = 0) {
  CoordinatorConfig config;
  config.options.spares = spares;
  config.options.max_restarts = max_restarts;
  config.rules.agents = agents;
  config.last_call = 30s;
  config.started_the_agents = agents.min == agents.max;
  return config;
}

// Runs `scenario` on a job that trains, and prints its history if that fails.
void with_job(unsigned seeds, const CoordinatorConfig& config, const std::function<void(Simulation&)>& scenario) {
  for_each_seed(seeds, [&](unsigned seed) {
    Simulation job(seed, 4, config);
    job.run();
    scenario(job);
    EXPECT_THAT(job.two_worlds.overlaps, IsEmpty());
    EXPECT_FALSE(testing::Test::HasFailure()) << job.history;
  });
}

void expect_success_with_no_restart(Simulation& job) {
  job.finish_training();
  job.run();
  EXPECT_EQ(job.starts.back().first, 0);
  ASSERT_EQ(job.verdicts.size(), 1U);
  EXPECT_EQ(job.verdicts[0].exit_code, 0);
  for (const auto& node : job.nodes) {
    EXPECT_EQ(node.exit_code, 0);
    EXPECT_THAT(node.signals, IsEmpty());
  }
  EXPECT_THAT(job.said, Not(Contains(HasSubstr("lost"))));
}

TEST(BrokenLink, OfANodeThatNothingCouldReplaceIsWaitedFor) {
  CoordinatorConfig config = job_with(0, {4, 4}, 3);
  config.options.hang_timeout = 5s;
  for_each_seed(kLinkSeeds, [&](unsigned seed) {
    Simulation job(seed, 4, config);
    job.is_printing = true;
    job.scheduler.run_for(1min);
    job.isolate("n2", 290s);
    job.scheduler.run_for(10s);
    EXPECT_THAT(job.said, ElementsAre("login has no contact with n2; waiting up to 300 s (--node-timeout)"));
    job.scheduler.run_for(5min);
    EXPECT_EQ(job.said.back(), "in contact with n2 again");
    expect_success_with_no_restart(job);
  });
}

TEST(BrokenLink, OfTheCoordinatorsHostStopsNoRankEvenWithSpares) {
  for (const auto& config : {job_with(0), job_with(1), job_with(3), job_with(0, {1, 4})}) {
    with_job(kLinkSeeds / 4, config, [](Simulation& job) {
      job.isolate(kLogin, job.scheduler.up_to(120s));
      job.scheduler.run_for(130s);
      expect_success_with_no_restart(job);
    });
  }
}

TEST(BrokenLink, BetweenOneNodeAndTheCoordinatorStopsNoRankEvenWithSpares) {
  with_job(kLinkSeeds, job_with(1), [](Simulation& job) {
    job.cut(job.nodes[job.pick(4)].host(), kLogin, job.scheduler.up_to(120s));
    job.scheduler.run_for(130s);
    expect_success_with_no_restart(job);
  });
}

TEST(BrokenLink, OfTheCoordinatorsHostForGoodBlamesNoNode) {
  with_job(kLinkSeeds / 4, job_with(1), [](Simulation& job) {
    job.isolate(kLogin, 100h);
    job.run();
    EXPECT_EQ(job.training_nodes(), 0);
    const Verdict& verdict = job.verdicts.at(0);
    EXPECT_EQ(verdict.report.at(0), "login had no contact with n[0-3] for 300 s; the fault may be in its own network");
    EXPECT_EQ(std::tuple(verdict.exit_code, verdict.cause.host), std::tuple(kExitFailure, ""));
  });
}

TEST(BrokenLink, LosesAndDoublesNoMessage) {
  with_job(kLinkSeeds, job_with(0), [](Simulation& job) {
    std::vector<std::string> sent;
    for (int line = 0; line < 300; ++line) {
      job.nodes[1].send({0, Output{1, 2, sent.emplace_back(std::to_string(line))}});
      if (job.pick(5) == 0) job.nodes[1].send({0, UnknownMessage()});  // It must be counted too.
      if (job.pick(20) == 0) job.network.reset_connections_of("n1");
      if (job.pick(40) == 0) job.isolate("n1", job.scheduler.up_to(8s));
      job.scheduler.run_for(job.scheduler.delay(job.pick(10) == 0 ? 3s : 3ms));
    }
    job.isolate("n1", 20s);  // Over the ranks' exits too.
    expect_success_with_no_restart(job);
    EXPECT_EQ(job.output, sent);
  });
}

TEST(BrokenLink, AtTheVeryEndStillGivesEachNodeTheExitCode) {
  with_job(5 * kLinkSeeds, job_with(0, {4, 4}), [](Simulation& job) {
    job.finish_training();
    job.run(job.pick(25));
    job.isolate("n1", 20s);
    expect_success_with_no_restart(job);
  });
}

TEST(DeadNode, IsReplacedWithin15SecondsAndIsASpareWhenItReturns) {
  with_job(kLinkSeeds, job_with(1), [](Simulation& job) {
    job.isolate("n1", 1min);
    job.scheduler.run_for(15s);
    ASSERT_EQ(job.starts.back().second.hosts, "n[0,2-3]");
    job.scheduler.run_for(1min);
    EXPECT_EQ(job.said.back(), "n1 (node 1) is back, and is a spare now");
    job.isolate("n0", 100h);
    job.scheduler.run_for(15s);
    EXPECT_EQ(job.starts.back().second.hosts, "n[1-3]");
    EXPECT_EQ(job.training_nodes(), 3);
  });
}

TEST(DeadNode, ShrinksAnElasticJobWhichGrowsWhenItReturns) {
  with_job(kLinkSeeds, job_with(0, {2, 4}), [](Simulation& job) {
    job.isolate("n1", 1min);
    job.isolate("n3", 1min);
    job.scheduler.run_for(15s);
    ASSERT_EQ(job.starts.back().second.hosts, "n[0,2]");
    job.scheduler.run_for(1min);
    EXPECT_EQ(job.training_nodes(), 4);
  });
}

TEST(DeadNode, DoesNotHoldUpAJobThatIsEndingAnyway) {
  for (const bool is_stopped : {false, true}) {
    with_job(kLinkSeeds / 4, job_with(0), [&](Simulation& job) {
      job.isolate("n1", 100h);
      if (is_stopped) job.coordinator->request_stop(SIGTERM);
      if (!is_stopped) job.fail_rank(2);
      job.run(100000, is_stopped ? job_with(0).options.grace + 1s : 15s);
      EXPECT_EQ(job.verdicts.at(0).exit_code, is_stopped ? 128 + SIGTERM : Simulation::kExitCode);
    });
  }
}

TEST(DeadNode, IsNoWitnessWhenTheCoordinatorsHostIsCutOffLater) {
  for (const int spares : {1, 2}) {
    for (const char* dead : {"n2", "n3"}) {
      if (spares == 1 && dead == std::string("n2")) continue;  // That is no spare.
      with_job(kLinkSeeds / 8, job_with(spares), [&](Simulation& job) {
        job.isolate(dead, 100h);
        job.scheduler.run_for(job.pick(2) == 0 ? 20s : 10min);
        job.isolate(kLogin, 30s);
        job.scheduler.run_for(1min);
        EXPECT_EQ(job.starts.back().first, 0);
        EXPECT_EQ(job.training_nodes(), 4 - spares);
      });
    }
  }
}

TEST(BrokenLink, DuringASaveAfterSlurmsWarningIsWaitedFor) {
  with_job(kLinkSeeds / 4, job_with(0), [](Simulation& job) {
    job.isolate(kLogin, 1min);
    job.coordinator->request_stop(SIGTERM, /*is_slurms=*/true);
    job.scheduler.run_for(55s);
    EXPECT_THAT(job.verdicts, IsEmpty());
    job.run();
    EXPECT_EQ(job.verdicts.at(0).exit_code, 128 + SIGTERM);
  });
}

TEST(BrokenLink, OfANodeThatIsLeavingDoesNotEndTheJob) {
  with_job(10 * kLinkSeeds, job_with(0, {2, 4}), [](Simulation& job) {
    job.nodes[1].agent.request_stop(SIGTERM);
    job.run(job.pick(40));
    job.network.reset_connections_of("n1");
    job.isolate("n1", 8s);
    job.scheduler.run_for(1min);
    EXPECT_THAT(job.verdicts, IsEmpty());
    EXPECT_EQ(job.training_nodes(), 3);
  });
}

void inject_fault(Simulation& job) {
  const std::string host = job.nodes[job.pick(4)].host();
  // Most come back near the moment at which one side or the other acts.
  const Duration time = job.pick(4) == 0 ? job.scheduler.up_to(40s) : 2s + job.scheduler.up_to(12s);
  const int kind = job.pick(7);
  if (kind < 2) job.isolate(host, time);
  if (kind == 2) job.isolate(kLogin, time);
  if (kind == 3) job.cut(host, kLogin, time);
  if (kind == 4) job.cut(host, job.nodes[job.pick(4)].host(), time);
  if (kind == 5) job.network.reset_connections_of(host);
  if (const int node = job.pick(4); kind == 6 && !job.nodes[node].ranks.empty()) job.fail_rank(node);
}

// SIMULATION_SEED_FACTOR=25 makes this 10,000 orders of events.
TEST(RandomLinkFaults, NeverMakeTwoWorldsAndLeaveTheJobWhole) {
  const std::vector configs{job_with(0, {4, 4}, 99), job_with(1, {4, 4}, 99), job_with(2, {4, 4}, 99),
                            job_with(0, {1, 4}, 99), job_with(0, {3, 4}, 99)};
  for (const CoordinatorConfig& config : configs) {
    with_job(80, config, [&](Simulation& job) {
      for (int count = 1 + job.pick(6); count > 0; --count) {
        inject_fault(job);
        job.scheduler.run_for(job.scheduler.delay(job.pick(2) == 0 ? 20ms : 13s));
      }
      job.run();
      ASSERT_EQ(job.training_nodes(), 4 - config.options.spares);
      job.finish_training();
      job.run();
      for (const auto& node : job.nodes) EXPECT_EQ(node.exit_code, 0);
    });
  }
}

}  // namespace
}  // namespace dlrun
