// Gives the LeaseKeeper a clock, a thread that follows its deadline, and the memory that it shares with the agent.
// Runs in the main process. The public calls are for the event loop's thread, and take the lock.
#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "supervise/etcd/lease_keeper.hpp"

namespace dlrun {

// Thrown out of run_main_process() when this node steps down or loses the leader, once it has no rank left.
struct LeaseEnded : std::exception {};

class LeaseThread final : private LeaseKeeperEffects {
 public:
  LeaseThread(const JobKeys& job, ElectionResult elected, bool is_elastic);
  ~LeaseThread() override { join(); }

  LeaseDeadline& lease_deadline() const { return *lease_deadline_; }

  // Call once the agent has been forked, and signals are blocked.
  void start();

  // These are the LeaseKeeper's.
  void on_event(const JobEvent& event);
  bool on_stop_signal(int signal);
  bool may_start_ranks() const;
  bool must_step_down() const;
  bool agent_lost_leader() const;

  // Ends the thread, and blocks until the LeaseKeeper has resigned.
  void resign();

  // Call after LeaseEnded. Ends the thread and says why the ranks have stopped, or throws if this node was told to
  // stop.
  const LeaseKeeper& end(const std::string& host);

 private:
  void follow_deadline();
  void join();

  Clock::time_point now() const override { return Clock::now(); }
  void say(const std::string& text) override { dlrun::say(text); }
  void call_unlocked(const std::function<void()>& call) override;
  void wait_for_other_thread() override { changed_.wait(mutex_); }

  std::shared_ptr<LeaseDeadline> lease_deadline_;
  mutable std::mutex mutex_;  // For the next two.
  LeaseKeeper keeper_;
  bool is_joining_ = false;
  std::condition_variable_any changed_;
  std::thread thread_;
};

}  // namespace dlrun
