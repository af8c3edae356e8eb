#include "supervise/session/etcd_startup.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "dlrun/base/text.hpp"
#include "io/child_process.hpp"
#include "supervise/etcd/client.hpp"
#include "supervise/etcd/election.hpp"
#include "supervise/etcd/password.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/output/record_writer.hpp"
#include "supervise/protocol/secret.hpp"
#include "supervise/session/lease_thread.hpp"
#include "supervise/session/main_process.hpp"
#include "supervise/session/startup.hpp"

namespace dlrun {
namespace {

class SystemElectionEffects final : public ElectionEffects {
 public:
  explicit SystemElectionEffects(const Launch& launch) : launch_(launch) {}

  Clock::time_point now() const override { return Clock::now(); }
  void say(const std::string& text) override { dlrun::say(text); }

  void record(const std::string& run_name, const JobEvent& event) override {
    const std::string logs = run_directory(launch_, run_name);
    if (logs.empty()) return;
    if (const auto notice = record_one_event(logs, launch_.query.rdzv_id, event)) say(*notice);
  }

 private:
  const Launch& launch_;
};

Election::Outcome run_campaign(Election& election, const Candidate& candidate) {
  election.campaign(candidate);
  while (const auto deadline = election.deadline()) {
    std::this_thread::sleep_until(*deadline);
    election.on_deadline();
  }
  return *election.outcome();
}

void apply_election_result(const Launch& launch, const Cluster& cluster, const ElectionResult& elected,
                           LeaseThread& lease_thread, MainProcessSetup& setup) {
  setup.lease_thread = &lease_thread;
  setup.leave = [&lease_thread] { lease_thread.resign(); };
  setup.agent->lease_deadline = &lease_thread.lease_deadline();
  setup.agent->config.has_own_console = !elected.is_ours;
  if (!elected.is_ours) {
    setup.listener.reset();
    set_coordinator(*setup.agent, {elected.leader.contact.addresses, elected.leader.contact.port, setup.secret});
    return;
  }
  setup.coordinator = coordinator_config(launch, cluster, elected.state.run_name);
  continue_from(elected, *setup.coordinator);
  warn_if_open_to_all(setup);
}

}  // namespace

void continue_from(const ElectionResult& elected, CoordinatorConfig& config) {
  config.progress = elected.state.progress;
  config.last_failure = elected.last_failure;
  // The other survivors are polling etcd already, so a few polls are long enough to wait for them.
  if (elected.state.progress.starts > 0) {
    config.last_call = std::min(config.last_call, 4 * poll_interval(elected.leader.lease_time));
  }
}

void run_through_etcd(Launch launch, const Cluster& cluster, const AgentPlace& place) {
  announce(launch, cluster);
  block_signals(relayed_signals(launch));
  EtcdGateway gateway(parse_etcd_endpoints(launch.query.rdzv_endpoint, launch.query.etcd),
                      with_password(launch.query.etcd, launch.environment()), launch.etcd_prefix);
  // Neither ranks nor checks may inherit it.
  launch.query.environment.erase(kEtcdPasswordVariable);
  ::unsetenv(kEtcdPasswordVariable);
  const EtcdClient etcd(gateway);
  const JobKeys job(launch, etcd);
  SystemElectionEffects effects(launch);
  Election election(launch, cluster.nodes, job, effects);
  for (;;) {
    MainProcessSetup setup{.agent = agent_setup(launch, place, cluster.job_id, cluster.nodes)};
    Candidate candidate{setup.agent->hello.host, listen_for_agents(launch.options(), setup),
                        make_run_name(cluster.job_id)};
    auto& addresses = candidate.contact.addresses;
    if (!launch.local_addr.empty()) addresses.insert(addresses.begin(), launch.local_addr);
    setup.secret = find_secret(launch.environment());
    const Election::Outcome outcome = run_campaign(election, candidate);
    if (const auto* verdict = std::get_if<Verdict>(&outcome)) {
      for (const auto& line : verdict->report) say(printable(line));
      ::_exit(verdict->exit_code);
    }
    const auto& elected = std::get<ElectionResult>(outcome);
    LeaseThread lease_thread(job, elected, cluster.nodes.min < cluster.nodes.max);
    apply_election_result(launch, cluster, elected, lease_thread, setup);
    try {
      run_main_process(launch, std::move(setup));
    } catch (const LeaseEnded&) {
      election.on_lease_ended(lease_thread.end(candidate.host));
    }
    unblock_signals(
        launch.stop_signals);  // No rank runs between two leaders, so a signal may end this process at once.
  }
}

}  // namespace dlrun
