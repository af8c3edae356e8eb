// Tests of the election and the lease, with whole jobs on a simulated etcd: one fault at a time.
#include "checks.hpp"
#include "etcd_simulation.hpp"
#include "seeds.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kElectionSeeds = 20;
constexpr NodeRange kFixed{3, 3};
constexpr NodeRange kElastic{2, 3};

const Duration kLease = Launch().lease_time;

// Runs `scenario` on a job of three nodes, at a seeded moment of its training. No scenario may have two worlds.
void with_job(NodeRange range, int max_restarts, const std::function<void(EtcdSimulation&)>& scenario) {
  for_each_seed(kElectionSeeds, [&](unsigned seed) {
    EtcdSimulation job(seed, range, etcd_launch(max_restarts));
    ASSERT_TRUE(job.starts_training(3, 2s));
    job.run_for(job.scheduler.up_to(2s));
    scenario(job);
    EXPECT_THAT(job.two_worlds.overlaps, IsEmpty());
  });
}

void expect_exit_of_all(EtcdSimulation& job, int exit_code, Duration limit = 1s) {
  std::vector<const EtcdNode*> alive;
  for (const EtcdNode& node : job.nodes) {
    if (node.is_alive()) alive.push_back(&node);
  }
  ASSERT_TRUE(job.all_exit(limit));
  for (const EtcdNode* node : alive) EXPECT_EQ(node->exit_code, exit_code) << node->host();
}

void expect_success(EtcdSimulation& job) {
  job.finish_training();
  expect_exit_of_all(job, 0);
}

TEST(Election, GivesOneLeaderAmongManyCandidates) {
  for_each_seed(4 * kElectionSeeds, [](unsigned seed) {
    EtcdSimulation job(seed, {6, 6});
    ASSERT_TRUE(job.starts_training(6, 2s));
    EXPECT_EQ(job.count_nodes(&EtcdNode::is_leader), 1);
    EXPECT_THAT(job.said, IsEmpty());
    expect_success(job);
  });
}

TEST(Election, GivesOneLeaderThoughCallsTimeOutAndTakeEffect) {
  for_each_seed(2 * kElectionSeeds, [](unsigned seed) {
    EtcdSimulation job(seed, kFixed);
    job.etcd.timeout_percent = 50;
    job.run_for(Etcd::kTimeout + 1s);
    job.etcd.timeout_percent = 0;
    ASSERT_TRUE(job.run_until([&] { return job.training_nodes() == 3; }, 2 * kLease));
    EXPECT_EQ(job.count_nodes(&EtcdNode::is_leader), 1);
    EXPECT_FALSE(job.had_two_worlds());
  });
}

TEST(Election, GivesUpOnAnEtcdThatNeverComes) {
  Launch launch = etcd_launch();
  launch.join_timeout = 10s;
  EtcdSimulation job(1, {1, 1}, launch);
  job.stop_etcd(1h);
  expect_exit_of_all(job, kExitTimeout, 12s);
  EXPECT_THAT(job.said, ElementsAre("n0 is waiting for etcd at etcd:2379 (Connection refused)",
                                    "n0 gave up after 10 s waiting for etcd at etcd:2379 (Connection refused); check "
                                    "etcd and --rdzv-endpoint"));
}

TEST(Election, ALateNodeDoesNotRunTheJobAgain) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    expect_success(job);
    job.add_node();
    expect_exit_of_all(job, 0, job.launch.last_call + 2s);
    EXPECT_EQ(job.starts.size(), 3U);
    EXPECT_THAT(job.said, Contains("the job 'job' ended before n3 came; to run it again, give a new --rdzv-id"));
  });
}

TEST(LostLeader, IsReplacedOnceItsLeaseHasRunOut) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    const std::string host = job.leader().host();
    job.cut_power(job.leader());
    job.run_for(kLease - 2 * poll_interval(kLease));
    ASSERT_EQ(job.count_nodes(&EtcdNode::is_leader), 0);
    ASSERT_TRUE(job.starts_training(2, kLease / 2));
    EXPECT_EQ(job.starts.back().second.earlier_starts, 1);
    EXPECT_THAT(job.said, Contains(job.leader().host() + " takes over as coordinator from " + host));
    EXPECT_EQ(job.leader().recorded.at(0).verdict.cause.host, host);
    expect_success(job);
  });
}

TEST(LostLeader, CostsAJobOfFixedSizeARestart) {
  with_job(kFixed, 1, [](EtcdSimulation& job) {
    job.cut_power(job.leader());
    job.run_for(kLease + 2s);
    job.add_node();
    ASSERT_TRUE(job.starts_training(3, 2s));
    EXPECT_THAT(job.said, Contains(HasSubstr("(restart 1 of 1)")));
    expect_success(job);
  });
}

TEST(LostLeader, EndsAJobThatHasNoRestartLeft) {
  with_job(kFixed, 0, [](EtcdSimulation& job) {
    const std::string host = job.leader().host();
    job.cut_power(job.leader());
    expect_exit_of_all(job, kExitFailure, kLease + 3s);
    EXPECT_THAT(job.said, Contains(StartsWith("lost " + host + ", which had the coordinator, and no restart is left")));
  });
}

TEST(CutOffLeader, FromAllStopsItsRanksAndLaterFollows) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    EtcdNode& old_leader = job.leader();
    job.cut_from_all(old_leader, 2 * kLease);
    ASSERT_TRUE(job.starts_training(2, kLease + 8s));
    EXPECT_FALSE(old_leader.is_training());
    ASSERT_TRUE(job.starts_training(3, kLease + 10s));
    EXPECT_FALSE(old_leader.is_leader());
    expect_success(job);
  });
}

TEST(CutOffLeader, FromEtcdAloneStepsDown) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    const EtcdNode& old_leader = job.leader();
    job.cut_from_etcd(old_leader, 1h);
    ASSERT_TRUE(job.starts_training(2, kLease + 8s));
    EXPECT_THAT(job.said, Contains(old_leader.host() + " could not renew its lease with etcd at etcd:2379; it stopped "
                                                       "its ranks, and steps down as coordinator"));
  });
}

TEST(CutOffLeader, FromItsAgentsAloneStopsNoRank) {
  with_job({1, 3}, 0, [](EtcdSimulation& job) {
    job.cut_from_nodes(job.leader(), kLease + 5s);
    job.run_for(2 * kLease);
    EXPECT_EQ(job.training_nodes(), 3);
    EXPECT_EQ(job.starts.size(), 3U);
    EXPECT_THAT(job.said, Not(Contains(HasSubstr("takes over"))));
    expect_success(job);
  });
}

TEST(CutOffFollower, FromEtcdAloneStopsItsRanks) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    const EtcdNode& node = job.follower();
    job.cut_from_etcd(node, 1h);
    ASSERT_TRUE(job.starts_training(2, kLease + 3s));
    job.run_for(Etcd::kTimeout);  // It speaks once its last call to etcd has ended.
    EXPECT_THAT(job.said, Contains(node.host() + " stopped its ranks, since etcd at etcd:2379 does not confirm the "
                                                 "coordinator's lease"));
  });
}

TEST(EtcdOutage, OfLessThanHalfTheLeaseStopsNoRank) {
  with_job(kFixed, 0, [](EtcdSimulation& job) {
    // The last renewal before the outage, and the first after it, may each be a poll away.
    job.stop_etcd(kLease / 2 - 2 * poll_interval(kLease) - 100ms);
    job.run_for(kLease + 2s);
    EXPECT_EQ(job.training_nodes(), 3);
    EXPECT_EQ(job.starts.size(), 3U);
    EXPECT_THAT(job.said, IsEmpty());
    expect_success(job);
  });
}

TEST(EtcdOutage, OfMoreThanTheLeaseStopsTheRanksButCostsNoRestart) {
  with_job(kFixed, 0, [](EtcdSimulation& job) {
    job.stop_etcd(kLease + 5s);
    job.run_for(kLease);
    EXPECT_EQ(job.training_nodes(), 0);
    ASSERT_TRUE(job.starts_training(3, kLease + 10s));
    EXPECT_EQ(job.starts.back().second.earlier_starts, 1);
    expect_success(job);
  });
}

TEST(StuckMainProcess, OfTheLeaderLeavesItToTheAgentsToStopTheRanks) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    EtcdNode& stuck = job.leader();
    stuck.stall_main_process(2 * kLease);
    ASSERT_TRUE(job.starts_training(2, kLease + 8s));
    EXPECT_FALSE(stuck.is_training());
    ASSERT_TRUE(job.starts_training(3, kLease + 10s));
    EXPECT_FALSE(stuck.is_leader());
    expect_success(job);
  });
}

TEST(StuckMainProcess, OfAFollowerTakesOnlyThatNodeOut) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    job.follower().stall_main_process(kLease + 5s);
    ASSERT_TRUE(job.starts_training(2, kLease + 3s));
    ASSERT_TRUE(job.starts_training(3, kLease));
    EXPECT_THAT(job.said, Not(Contains(HasSubstr("takes over"))));
    expect_success(job);
  });
}

TEST(StopSignal, MakesTheLeaderOfAnElasticJobHandOverWithoutWaitingForItsLease) {
  with_job(kElastic, 0, [](EtcdSimulation& job) {
    EtcdNode& old_leader = job.leader();
    old_leader.send_stop_signal(SIGTERM);
    ASSERT_TRUE(job.starts_training(2, kLease / 2));
    EXPECT_EQ(old_leader.exit_code, 128 + SIGTERM);
    EXPECT_THAT(job.said, Contains("stopped by SIGTERM; the other nodes may go on"));
    expect_success(job);
  });
}

TEST(StopSignal, HandsOverOnlyOnceACutOffNodeHasStoppedItsRanks) {
  with_job({1, 3}, 0, [](EtcdSimulation& job) {
    job.cut_from_all(job.follower(), 1h);
    job.leader().send_stop_signal(SIGTERM);
    ASSERT_TRUE(job.starts_training(1, kLease));
  });
}

// The leader steps down before it has heard that all ranks have ended, so it must let its lease run out.
TEST(StopSignal, DoesNotRevokeTheLeaseWhileACutOffNodeMayHaveRanks) {
  with_job({1, 3}, 0, [](EtcdSimulation& job) {
    job.launch.last_call = 0s;
    job.leader().stall_main_process(kLease / 2 + 1s);
    job.leader().send_stop_signal(SIGTERM);
    job.run_for(kLease / 2);
    job.cut_from_all(job.follower(), 1h);
    ASSERT_TRUE(job.starts_training(1, 2 * kLease));
  });
}

TEST(StopSignal, EndsAJobOfFixedSize) {
  with_job(kFixed, 3, [](EtcdSimulation& job) {
    job.nodes[job.pick(3)].send_stop_signal(SIGTERM);
    expect_exit_of_all(job, 128 + SIGTERM, 3s);
  });
}

}  // namespace
}  // namespace dlrun
