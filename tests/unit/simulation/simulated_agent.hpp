// An agent process: the real Agent, with simulated ranks. It stands in for agent_process.cpp and the node runner.
// Ranks train until a test or a signal ends them, and take a seeded time to die.
#pragma once

#include <csignal>
#include <map>

#include "clusters/cluster.hpp"
#include "dlrun/base/error.hpp"
#include "simulated_link.hpp"
#include "supervise/agent/agent.hpp"
#include "supervise/etcd/lease_deadline.hpp"

namespace dlrun {

class SimulatedAgent final : public AgentEffects {
 public:
  static constexpr const char* kLostPeer = "RuntimeError: Connection closed by peer";

  SimulatedAgent(Testbed& testbed, Hello hello, const AgentConfig& config)
      : agent(config, *this), link(testbed, hello), testbed_(testbed), hello_(std::move(hello)) {
    link.on_message = [this](const Message& message) { tell([&] { agent.on_message(message); }); };
    link.on_abandon = [this](std::optional<int> attempt) {
      if (!ignores_silence) tell([&] { agent.abandon(attempt); });
    };
    link.on_lost = [this](const std::string& reason) {
      tell([&] {
        if (lease_deadline_ != nullptr) lease_deadline_->lost_coordinator = true;
        agent.on_coordinator_lost(reason);
      });
    };
  }

  const std::string& host() const { return hello_.host; }
  World world() const { return {link.server(), agent.attempt()}; }

  void join(SimulatedSocket& socket) {
    if (lease_deadline_ != nullptr) lease_deadline_->has_joined = true;
    link.adopt(socket);
  }

  void watch(LeaseDeadline& lease_deadline) {
    lease_deadline_ = &lease_deadline;
    if (is_exiting_) return;
    if (!ignores_lease_deadline && lease_deadline.check_expired(now())) exit(kExitFailure);
    lease_timer_.after(LeaseDeadline::kCheckInterval, [this] { watch(*lease_deadline_); });
  }

  void on_stop_signal(int signal) {
    if (!link.has_connected()) exit(128 + signal);
    tell([&] { agent.request_stop(signal); });
  }

  // Call after changing `agent` or `reader_stalls` from outside.
  void set_timers() {
    deadline_timer_.at(agent.deadline(), [this] { tell([this] { agent.on_deadline(); }); });
    if (!is_clearing_ || reader_stalls || clear_timer_.is_set()) return;
    clear_timer_.after(Duration(0), [this] {
      is_clearing_ = false;
      tell([this] { agent.on_cleared(); });
    });
  }

  void end_rank(int rank, int wait_status, const std::string& errors = "") {
    testbed_.two_worlds.on_ended(ranks.at(rank));
    ranks.erase(rank);
    tell([&] { agent.on_rank_ended({.rank = rank, .wait_status = wait_status, .last_errors = errors}); });
    if (is_exiting_) exit_if_no_ranks();
  }

  void finish_training() {
    while (!ranks.empty()) end_rank(ranks.begin()->first, 0);
  }

  void fail_if_world_does() {
    if (testbed_.failing_world != world()) return;
    for (const auto& [rank, pid] : ranks) end_later(rank, testbed_.timing.time_to_fail, 1 << 8, kLostPeer);
  }

  void lose_power() {
    is_exiting_ = true;
    link.stop();
    for (const auto& [rank, pid] : std::exchange(ranks, {})) testbed_.two_worlds.on_ended(pid);
  }

  void send(const Message& message) override { link.send(message); }
  void say(const std::string& text) override {
    if (has_console) testbed_.say(host(), text);
  }

  // Like the real process, it keeps its connection open until the killed ranks have ended.
  void exit(int code) override {
    if (std::exchange(is_exiting_, true)) return;
    pending_exit_code_ = code;
    link.stop();
    signal_each_rank(SIGKILL);
    exit_if_no_ranks();
  }

  Agent agent;
  SimulatedLink link;
  std::map<int, int> ranks;  // With the process id of each.
  std::vector<int> signals;
  std::optional<int> exit_code;
  Scheduler::Action on_exit = [] {};
  bool has_console = false;

  // Faults.
  std::string problem;
  bool reader_stalls = false;
  bool disk_is_full = false;
  bool ignores_lease_deadline = false;
  bool ignores_silence = false;
  bool linked = true;  // If not, its ranks cannot see their peers' connections close, and hang.

 private:
  void tell(const Scheduler::Action& event) {
    if (is_exiting_) return;
    event();
    set_timers();
  }

  void end_later(int rank, Duration limit, int wait_status, const std::string& errors = "") {
    testbed_.scheduler.after(testbed_.scheduler.delay(limit), [this, rank, wait_status, errors, pid = ranks.at(rank)] {
      const bool is_running = ranks.contains(rank) && ranks.at(rank) == pid;
      if (is_running && (linked || errors != kLostPeer)) end_rank(rank, wait_status, errors);
    });
  }

  void signal_each_rank(int signal) {
    for (const auto& [rank, pid] : ranks) {
      if (signal == SIGKILL) testbed_.two_worlds.on_killed(pid);
      end_later(rank, signal == SIGKILL ? testbed_.timing.time_to_die : testbed_.timing.time_to_stop, signal);
    }
  }

  void exit_if_no_ranks() {
    if (!ranks.empty()) return;
    link.close();
    exit_code = pending_exit_code_;
    on_exit();
  }

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  Ready prepare(const Prepare& order) override {
    if (disk_is_full) throw failure("the disk is full");
    return {std::vector(order.ports_to_find, ++testbed_.last_port)};
  }
  void check(const Check& /*order*/) override { send({agent.attempt(), Checked{problem}}); }
  void report_activity() override { send({agent.attempt(), Activity{testbed_.is_printing}}); }
  void report_evidence(const AskEvidence& order) override { send({agent.attempt(), Evidence{order.question}}); }
  int running_ranks() const override { return static_cast<int>(ranks.size()); }
  void clear() override { is_clearing_ = true; }

  void start_ranks(const Start& order) override {
    testbed_.starts.emplace_back(agent.attempt(), order);
    testbed_.log(host(), "starts " + world().name());
    for (int i = 0; i < order.rank_count; ++i) {
      ranks[order.first_rank + i] = testbed_.two_worlds.on_started(host(), world());
    }
    fail_if_world_does();
  }

  void signal_ranks(int signal, bool /*to_stop*/) override {
    signals.push_back(signal);
    signal_each_rank(signal);
  }

  Testbed& testbed_;
  Hello hello_;
  LeaseDeadline* lease_deadline_ = nullptr;
  SimulatedTimer deadline_timer_{testbed_.scheduler};
  SimulatedTimer clear_timer_{testbed_.scheduler};
  SimulatedTimer lease_timer_{testbed_.scheduler};
  bool is_clearing_ = false;
  bool is_exiting_ = false;
  int pending_exit_code_ = 0;
};

inline Hello hello_from(const std::string& host, NodeRange nodes, int index = -1) {
  return {.framework = "torch",
          .min_agents = nodes.min,
          .max_agents = nodes.max,
          .index = index,
          .rank_count = Testbed::kRanksPerNode,
          .host = host};
}

}  // namespace dlrun
