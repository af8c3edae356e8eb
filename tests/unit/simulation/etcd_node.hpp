// One dlrun of a job that meets through etcd: the real Election, and a main process under each leader in turn. It
// stands in for etcd_startup.cpp.
#pragma once

#include <deque>

#include "simulated_etcd.hpp"
#include "simulated_main_process.hpp"
#include "supervise/etcd/election.hpp"

namespace dlrun {

class EtcdNode final : private ElectionEffects {
 public:
  EtcdNode(const NodeContext& context, SimulatedEtcd& etcd)
      : context_(context),
        client_(context.testbed, etcd, context.host),
        job_(context.launch, client_),
        election_(context.launch, context.nodes, job_, *this),
        main_thread_(context.testbed.scheduler, context_.stuck_until, [this] { run(); }) {}

  const std::string& host() const { return context_.host; }
  bool is_alive() const { return !exit_code && context_.stuck_until != kForever; }
  bool is_leader() const { return has_leader() && processes_.back().lease_keeper().elected().is_ours; }
  bool is_training() { return has_leader() && !agent().ranks.empty(); }
  SimulatedAgent& agent() { return processes_.back().agent(); }

  void stall_main_process(Duration time) { context_.stuck_until = std::max(context_.stuck_until, now() + time); }

  void send_stop_signal(int signal) {
    if (blocks_signals_) {
      processes_.back().send_stop_signal(signal);
    } else if (is_alive()) {  // Between two leaders there is no handler.
      exit_code = 128 + signal;
      context_.stuck_until = kForever;
    }
  }

  // Cut the node off first, so that nobody sees its sockets close.
  void lose_power() {
    context_.stuck_until = kForever;
    if (has_leader()) processes_.back().lose_power();
  }

  std::optional<int> exit_code;
  std::vector<JobEvent> recorded;  // For a leader that was lost.

 private:
  static constexpr Clock::time_point kForever = Clock::time_point::max();

  bool has_leader() const { return !processes_.empty() && processes_.back().is_running(); }

  void run() {
    try {
      while (!exit_code) exit_code = run_under_next_leader();
    } catch (const Error& error) {
      say(error.what());
      exit_code = error.exit_code();
    }
    context_.testbed.log(host(), fmt::format("exits with {}", *exit_code));
  }

  std::optional<int> run_under_next_leader() {
    const int port = ++context_.testbed.last_port;
    election_.campaign({host(), {{host(), "localhost"}, port, ""}, fmt::format("run{}", port)});
    while (const auto deadline = election_.deadline()) {
      Fiber::sleep_until(*deadline);
      election_.on_deadline();
    }
    if (const auto* verdict = std::get_if<Verdict>(&*election_.outcome())) {
      for (const auto& line : verdict->report) say(line);
      return verdict->exit_code;
    }
    const auto& elected = std::get<ElectionResult>(*election_.outcome());
    context_.testbed.log(host(), elected.is_ours ? "leads" : "follows " + elected.state.coordinator_host);
    SimulatedMainProcess& process = processes_.emplace_back(context_, main_thread_, job_, elected);
    blocks_signals_ = true;
    if (const std::optional<int> code = process.run()) return code;
    election_.on_lease_ended(process.lease_keeper());
    blocks_signals_ = false;
    if (process.unread_signal() != 0) return 128 + process.unread_signal();
    return std::nullopt;
  }

  Clock::time_point now() const override { return context_.testbed.scheduler.now(); }
  void say(const std::string& text) override { context_.testbed.say(host(), text); }
  void record(const std::string& /*run_name*/, const JobEvent& event) override { recorded.push_back(event); }

  NodeContext context_;
  SimulatedEtcdClient client_;
  JobKeys job_;
  Election election_;
  std::deque<SimulatedMainProcess> processes_;  // Earlier ones stay, because queued events may still refer to them.
  bool blocks_signals_ = false;
  Fiber main_thread_;
};

}  // namespace dlrun
