// One node's main process under one leader: the real LeaseKeeper on two fibers, an agent, and either the coordinator
// or a dialer. It stands in for main_process.cpp and lease_thread.cpp, and must be kept in step with them.
#pragma once

#include <deque>

#include "fiber.hpp"
#include "simulated_agent.hpp"
#include "simulated_coordinator.hpp"
#include "simulated_dialer.hpp"
#include "supervise/etcd/lease_keeper.hpp"

namespace dlrun {

// What a node keeps from one leader to the next.
struct NodeContext {
  Testbed& testbed;
  const Launch& launch;
  NodeRange nodes;
  std::string host;
  Clock::time_point stuck_until;  // Neither thread of the main process runs before then. Its agent does.
};

class SimulatedMainProcess final : private LeaseKeeperEffects {
 public:
  SimulatedMainProcess(const NodeContext& node, Fiber& main_thread, const JobKeys& job, const ElectionResult& elected);

  // Blocks the main thread. Returns the exit code, or nothing if the node should campaign again. Throws if it lost
  // its leader after a stop signal.
  std::optional<int> run();

  void send_stop_signal(int signal);
  void lose_power();

  bool is_running() const { return is_running_; }
  int unread_signal() const { return unread_signal_; }
  const LeaseKeeper& lease_keeper() const { return keeper_; }
  SimulatedAgent& agent() { return agent_; }

 private:
  bool has_ended() const;
  void lead();
  void follow();
  void post(Scheduler::Action action);
  void watch_lease();
  void check_lease_next();
  void on_agent_ended();
  void on_finished(const Verdict& verdict);
  void kill_all();

  void follow_lease_deadline();
  void join_lease_thread();
  void resign();
  void wake_both_threads();

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  void say(const std::string& text) override { testbed_.say(node_.host, text); }
  void call_unlocked(const std::function<void()>& call) override;
  void wait_for_other_thread() override { Fiber::wait(); }

  const NodeContext& node_;
  Testbed& testbed_;
  Fiber& main_thread_;
  LeaseDeadline lease_deadline_{};
  LeaseKeeper keeper_;
  SimulatedAgent agent_;
  std::optional<SimulatedCoordinator> coordinator_;
  std::optional<SimulatedDialer> dialer_;
  std::vector<SimulatedSocket*> callers_;
  std::deque<Scheduler::Action> events_;  // For the main thread's event loop.
  SimulatedTimer lease_timer_{testbed_.scheduler};
  std::optional<Verdict> verdict_;
  Clock::time_point ended_at_;
  int unread_signal_ = 0;
  bool is_running_ = true;
  bool agent_has_ended_ = false;
  bool lease_has_ended_ = false;
  bool is_joining_ = false;
  Fiber lease_thread_;
};

}  // namespace dlrun
