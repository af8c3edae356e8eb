// Tests that a step which Slurm cancels is seen as such, in whatever order its ranks and agents are killed.
#include "checks.hpp"
#include "seeds.hpp"
#include "simulation.hpp"
#include "supervise/requeue/allocation_events.hpp"

namespace dlrun {
namespace {

class RequeuedJob : public Simulation {
 public:
  explicit RequeuedJob(unsigned seed) : Simulation(seed, 3, requeueing(static_cast<int>(seed % 2))) {
    coordinator.on_event = [this](const JobEvent& event) { events.add(event, scheduler.now()); };
    run();
  }

  void kill_ranks(SimulatedAgent& node) {
    for (const auto& [rank, pid] : node.ranks) {
      scheduler.after(scheduler.delay(kTimeToKillAll), [&node, rank, pid] {
        if (node.ranks.contains(rank) && node.ranks.at(rank) == pid) node.end_rank(rank, SIGKILL);
      });
    }
  }

  // A process that is killed with unread data resets its connection.
  void kill_agent(SimulatedAgent& node) {
    scheduler.after(scheduler.delay(kTimeToKillAll), [&node, is_orderly = pick(2) == 0] {
      node.lose_power();
      node.link.close(is_orderly);
    });
  }

  AllocationEvents events{Duration(0)};

 private:
  static constexpr Duration kTimeToKillAll{500};

  static CoordinatorConfig requeueing(int max_restarts) {
    CoordinatorConfig config;
    config.options.requeues = 1;
    config.options.max_restarts = max_restarts;
    config.started_the_agents = true;
    return config;
  }
};

TEST(CancelledStep, LosesEveryNodeWhetherTheRanksTrainOrSave) {
  for (unsigned seed = 0; seed < seed_count(500); ++seed) {
    RequeuedJob job(seed);
    if (job.pick(2) == 0) job.coordinator->let_ranks_save(SIGUSR1, /*they_have_it=*/true);
    for (auto& node : job.nodes) {
      job.kill_ranks(node);
      job.kill_agent(node);
    }
    job.run();
    ASSERT_EQ(job.verdicts.size(), 1U) << seed;
    ASSERT_TRUE(job.events.has_lost_every_node()) << seed;
  }
}

TEST(CancelledStep, IsNotAssumedWhenOnlyTheRanksAreKilled) {
  for (unsigned seed = 0; seed < seed_count(100); ++seed) {
    RequeuedJob job(seed);
    job.coordinator->let_ranks_save(SIGUSR1, /*they_have_it=*/true);
    for (auto& node : job.nodes) job.kill_ranks(node);
    job.run();
    ASSERT_EQ(job.verdicts.size(), 1U) << seed;
    ASSERT_EQ(job.verdicts[0].exit_code, 128 + SIGUSR1) << seed;
    ASSERT_FALSE(job.events.has_lost_every_node()) << seed;
    ASSERT_EQ(job.starts.size(), job.nodes.size()) << "the ranks were started again, with seed " << seed;
  }
}

}  // namespace
}  // namespace dlrun
