// A property test of jobs that meet through etcd. Whatever faults overlap, there are never two worlds; and once the
// faults are over, the nodes that are left train together and end with success.
#include "checks.hpp"
#include "etcd_simulation.hpp"
#include "seeds.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr int kNodes = 4;

// The leader is the likeliest target, since most of the protocol is about losing it.
EtcdNode& pick_node(EtcdSimulation& job) {
  if (job.pick(2) == 0 && job.count_nodes(&EtcdNode::is_leader) > 0) return job.leader();
  return job.nodes[job.pick(kNodes)];
}

void inject_passing_fault(EtcdSimulation& job, Duration time) {
  EtcdNode& node = pick_node(job);
  switch (job.pick(8)) {
    case 0:
      job.cut_from_all(node, time);
      break;
    case 1:
      job.cut_from_etcd(node, time);
      break;
    case 2:
      job.cut_from_nodes(node, time);
      break;
    case 3:
      job.cut(node.host(), job.nodes[job.pick(kNodes)].host(), time);
      break;
    case 4:
      job.stop_etcd(time);
      break;
    case 5:
      job.log(SimulatedEtcd::kHost, fmt::format("is slow for {} ms", time.count()));
      job.etcd.timeout_percent += 40;
      job.scheduler.after(time, [&job] { job.etcd.timeout_percent -= 40; });
      break;
    case 6:
      job.log(node.host(), fmt::format("is stuck for {} ms", time.count()));
      node.stall_main_process(time);
      break;
    default:
      job.log(node.host(), "loses a rank");
      if (node.is_training()) node.agent().end_rank(node.agent().ranks.begin()->first, 1 << 8, "ValueError");
  }
}

// Some faults come at the same moment as the last, and some after it has passed.
void inject_passing_faults(EtcdSimulation& job) {
  const Duration lease = job.launch.lease_time;
  for (int count = 1 + job.pick(3); count > 0; --count) {
    inject_passing_fault(job, job.scheduler.up_to(std::max<Duration>(2 * lease, 2 * kReplaceAfter)));
    job.run_for(job.pick(4) == 0 ? job.scheduler.up_to(20ms) : job.scheduler.up_to(lease));
  }
}

void wait_out_faults(EtcdSimulation& job) {
  job.run_for(std::max<Duration>(2 * job.launch.lease_time, 2 * kReplaceAfter));
  // After several faults at once, no witness may be left to show that a silent node's ranks are gone.
  if (testing::Value(job.said, Contains(HasSubstr("has no contact")))) job.run_for(job.launch.options().node_timeout);
}

// A world that is about to be stopped does not count, so it must last for a whole lease.
bool trains_steadily(EtcdSimulation& job, int count) {
  for (int tries = 0; tries < 4; ++tries) {
    if (!job.run_until([&] { return job.training_nodes() == count; }, 3 * job.launch.lease_time + 1min)) return false;
    const std::size_t starts = job.starts.size();
    job.run_for(job.launch.lease_time + job.timing.time_to_stop);
    if (job.starts.size() == starts && job.training_nodes() == count) return true;
  }
  return false;
}

void expect_one_world(const EtcdSimulation& job) { EXPECT_THAT(job.two_worlds.overlaps, IsEmpty()); }

void with_job(unsigned seeds, const std::vector<NodeRange>& ranges, const std::function<void(EtcdSimulation&)>& test) {
  for_each_seed(seeds, [&](unsigned seed) {
    Launch launch = etcd_launch(/*max_restarts=*/100);
    if (seed % 2 == 0) launch.lease_time = kShortestLease;
    EtcdSimulation job(seed, ranges[seed / 2 % ranges.size()], launch);
    job.timing.time_to_die = std::min(job.timing.time_to_die, launch.lease_time / 10 - LeaseDeadline::kCheckInterval);
    ASSERT_TRUE(job.starts_training(kNodes, 2s));
    test(job);
    expect_one_world(job);
  });
}

// If the verdict does not reach etcd, the nodes that have not heard it go on without those that have. Then only the
// two-worlds check applies.
bool has_met_a_known_limit(const EtcdSimulation& job) {
  return testing::Value(job.said, Contains(StartsWith("could not tell etcd")));
}

void expect_recovery(EtcdSimulation& job, int count) {
  const bool is_steady = trains_steadily(job, count);
  if (has_met_a_known_limit(job)) return;
  ASSERT_TRUE(is_steady);
  job.finish_training();
  ASSERT_TRUE(job.all_exit(1s));
  EXPECT_EQ(job.count_nodes([](const EtcdNode& node) { return node.exit_code == 0; }), count);
}

TEST(RandomFaults, ThatPassLeaveTheJobWhole) {
  with_job(120, {{1, kNodes}, {2, kNodes}, {kNodes, kNodes}}, [](EtcdSimulation& job) {
    inject_passing_faults(job);
    inject_passing_faults(job);
    wait_out_faults(job);
    expect_recovery(job, kNodes);
  });
}

TEST(RandomFaults, AndALossOfPowerShrinkAnElasticJob) {
  with_job(80, {{1, kNodes}, {3, kNodes}}, [](EtcdSimulation& job) {
    inject_passing_faults(job);
    job.cut_power(pick_node(job));
    inject_passing_faults(job);
    wait_out_faults(job);
    expect_recovery(job, kNodes - 1);
  });
}

TEST(RandomFaults, AndAStopSignalShrinkOrEndAnElasticJob) {
  with_job(80, {{1, kNodes}, {3, kNodes}}, [](EtcdSimulation& job) {
    inject_passing_faults(job);
    EtcdNode& stopped = pick_node(job);
    job.log(stopped.host(), "gets SIGTERM");
    stopped.send_stop_signal(SIGTERM);
    inject_passing_faults(job);
    wait_out_faults(job);
    ASSERT_TRUE(job.run_until([&] { return !stopped.is_alive(); }, 1min));
    // A leader that has lost all other nodes has nobody to hand over to. It ends the job, and the cause is the signal
    // or the loss, whichever came first.
    const bool has_ended = !job.verdicts.empty() && job.all_exit(job.launch.lease_time);
    if (!has_ended) expect_recovery(job, kNodes - 1);
    if (has_met_a_known_limit(job)) return;
    const int exit_code = has_ended ? job.verdicts.back().exit_code : 0;
    EXPECT_EQ(exit_code != 0, has_ended);
    for (const EtcdNode& node : job.nodes) {
      if (&node == &stopped && node.exit_code == 128 + SIGTERM) continue;
      EXPECT_EQ(node.exit_code, exit_code) << node.host();
    }
    EXPECT_NE(stopped.exit_code, 0);
  });
}

}  // namespace
}  // namespace dlrun
