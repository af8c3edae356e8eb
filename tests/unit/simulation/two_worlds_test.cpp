// Tests that the two-worlds check can fail. Each breaks one assumption of the product through a knob of the simulation,
// and also runs the same scenario with the assumption intact, which must pass.
#include "checks.hpp"
#include "etcd_simulation.hpp"
#include "seeds.hpp"
#include "simulation.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kWorldSeeds = 40;

using Overlaps = std::vector<std::string>;

// Of all seeds together.
Overlaps overlaps_in(unsigned seeds, const std::function<Overlaps(unsigned seed)>& scenario) {
  Overlaps all;
  for_each_seed(seeds, [&](unsigned seed) {
    const Overlaps found = scenario(seed);
    all.insert(all.end(), found.begin(), found.end());
  });
  return all;
}

CoordinatorConfig with_a_spare() {
  CoordinatorConfig config;
  config.options.spares = 1;
  config.last_call = 30s;  // All come in time, so the spare is n2.
  return config;
}

// A spare replaces n1, whose link is cut for so long.
TwoWorldsCheck replace_cut_off_node(unsigned seed, const Timing& timing, Duration cut_for = 100h) {
  Simulation job(seed, 3, with_a_spare());
  job.timing = timing;
  job.run();
  job.cut_link(1, cut_for);
  job.scheduler.run_for(30s);
  EXPECT_EQ(job.training_nodes(), 2);
  return job.two_worlds;
}

Overlaps overlaps_with_cut_off_node(const Timing& timing) {
  return overlaps_in(kWorldSeeds, [&](unsigned seed) { return replace_cut_off_node(seed, timing).overlaps; });
}

constexpr const char* kCutOffNodeOverlaps = "n2 started attempt 1 of login:29400 while n1 had attempt 0 of login:29400";

TEST(TwoWorlds, AreAvoidedWithTheProductsSilenceLimits) { EXPECT_THAT(overlaps_with_cut_off_node({}), IsEmpty()); }

TEST(TwoWorlds, AreAvoidedWheneverTheLinkReturns) {
  for_each_seed(10 * kWorldSeeds, [](unsigned seed) {
    const Duration cut_for = kSilenceLimit + kRunsWithoutWitness + 3s + Duration(seed % 400 * 25);
    EXPECT_THAT(replace_cut_off_node(seed, {}, cut_for).overlaps, IsEmpty());
  });
}

TEST(TwoWorlds, AreFoundIfTheAgentNoticesSilenceMuchLaterThanTheCoordinator) {
  for_each_seed(kWorldSeeds, [&](unsigned seed) {
    const Timing timing{.agent_silence_limit = kSilenceLimit + kReplaceAfter, .time_to_stop = 0s};
    EXPECT_THAT(replace_cut_off_node(seed, timing).overlaps_before_kill, Contains(kCutOffNodeOverlaps));
  });
}

TEST(TwoWorlds, AreFoundIfKilledRanksOutliveTheMargin) {
  Timing timing;
  timing.time_to_die = kTimeToKill - timing.agent_lag - 1ms;
  EXPECT_THAT(overlaps_with_cut_off_node(timing), IsEmpty());
  timing.time_to_die = kReplaceAfter;
  EXPECT_THAT(overlaps_with_cut_off_node(timing), Contains(kCutOffNodeOverlaps));
}

// n1 has lost only the coordinator's host, so its witnesses let its ranks run on.
TEST(TwoWorlds, AreFoundIfAWitnessForgetsWhomItAnswered) {
  for (const bool forgets : {false, true}) {
    Simulation job(1, 3, with_a_spare());
    job.run();
    job.nodes[0].link.forgets_pings = forgets;
    job.cut("n1", Simulation::kHost, 1h);
    job.scheduler.run_for(1min);
    EXPECT_EQ(job.had_two_worlds(), forgets);
  }
}

TEST(TwoWorlds, AreFoundIfAnAgentKeepsItsRanksWithoutWitnesses) {
  Simulation job(1, 3, with_a_spare());
  job.run();
  job.nodes[1].ignores_silence = true;
  job.cut_link(1);
  job.scheduler.run_for(1min);
  EXPECT_THAT(job.two_worlds.overlaps_before_kill, Contains(kCutOffNodeOverlaps));
}

// The leader's main process is stuck, so only the lease deadline stops the ranks on its node.
Overlaps replace_stuck_leader(unsigned seed, const std::function<void(EtcdSimulation&)>& change) {
  Launch launch = etcd_launch();
  launch.lease_time = kShortestLease;
  EtcdSimulation job(seed, {2, 3}, launch);
  job.timing.time_to_die = launch.lease_time / 10 - LeaseDeadline::kCheckInterval - 1ms;
  EXPECT_TRUE(job.starts_training(3));
  change(job);
  job.leader().stall_main_process(1h);
  EXPECT_TRUE(job.run_until([&] { return job.starts.size() == 5; }, 4 * launch.lease_time));
  return job.two_worlds.overlaps;
}

TEST(TwoWorlds, AreAvoidedWithTheProductsLeaseDeadline) {
  for_each_seed(kWorldSeeds, [](unsigned seed) {
    EXPECT_THAT(replace_stuck_leader(seed, [](EtcdSimulation& /*unchanged*/) {}), IsEmpty());
  });
}

// Both attempts have the number 0, so this also shows that the check tells coordinators apart.
TEST(TwoWorlds, AreFoundIfAnAgentIgnoresTheLeaseDeadline) {
  const auto ignore = [](EtcdSimulation& job) { job.leader().agent().ignores_lease_deadline = true; };
  for_each_seed(kWorldSeeds, [&](unsigned seed) {
    EXPECT_THAT(replace_stuck_leader(seed, ignore),
                Contains(AllOf(HasSubstr("started attempt 0 of"), HasSubstr("had attempt 0 of"))));
  });
}

TEST(TwoWorlds, AreFoundIfKilledRanksOutliveTheMarginOfTheLease) {
  const auto die_slowly = [](EtcdSimulation& job) { job.timing.time_to_die = job.launch.lease_time; };
  EXPECT_THAT(overlaps_in(kWorldSeeds, [&](unsigned seed) { return replace_stuck_leader(seed, die_slowly); }),
              Not(IsEmpty()));
}

}  // namespace
}  // namespace dlrun
