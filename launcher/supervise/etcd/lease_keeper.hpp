// One coordinator's time in office, as one node lives it. A thread renews the lease, or on other nodes follows it.
//
// There are never two worlds, because nobody can be elected while the lease lasts, and every node ends its ranks
// before the last moment to which it knows the lease to last. The coordinator gives up soonest, at half the lease, so
// that it does not take an outage of etcd for a loss of nodes.
#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/etcd/job_keys.hpp"
#include "supervise/etcd/lease_deadline.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

// Thrown out of run_main_process(), once this node has no rank left.
struct LeaseEnded : std::exception {};

// How often a node asks etcd.
inline Duration poll_interval(Duration lease_time) { return lease_time / 20; }

struct ElectionResult {
  bool is_ours = false;
  Leader leader;
  Etcd::Entry leader_entry;
  Clock::time_point lease_end;
  JobState state;
  Verdict last_failure;  // What ended the last term, if it was the loss of its coordinator.
};

class LeaseKeeper {
 public:
  LeaseKeeper(const JobKeys& job, ElectionResult elected, bool is_elastic);
  ~LeaseKeeper() { stop_thread(); }

  LeaseDeadline& lease_deadline() const { return *lease_deadline_; }

  // Call once the agent has been forked, and signals are blocked.
  void begin();

  // The coordinator's events, which go to etcd.
  void note(const JobEvent& event);

  // This node has been told to stop. True if it is the coordinator's, and should leave the job to the others.
  bool note_stop(int signal);

  // For the coordinator: its lease is in doubt, or it is leaving and all ranks have ended.
  bool must_step_down() const;

  // For any other node, once its agent has ended: that was for want of a coordinator, and not the job's end.
  bool agent_lost_leader() const {
    return !elected_.is_ours && (lease_deadline_->lost_coordinator || lease_deadline_->lease_ran_out);
  }

  // Makes way for the next coordinator or run at once, if that is safe.
  void resign();

  // After LeaseEnded. Says why, and throws if this node was told to stop.
  void end(const std::string& host);

  const ElectionResult& elected() const { return elected_; }
  const JobState& state() const { return elected_.state; }

 private:
  void stop_thread();
  void renew_until_stopped();
  void confirm_lease();
  void set_lease_end(Clock::time_point end);
  bool save();
  bool lease_is_in_doubt() const { return Clock::now() >= step_down_at_.load(); }

  const JobKeys& job_;
  ElectionResult elected_;
  bool is_elastic_;
  std::shared_ptr<LeaseDeadline> lease_deadline_;
  std::atomic<Clock::time_point> step_down_at_;
  std::atomic<bool> etcd_answers_ = true;
  int stop_signal_ = 0;
  bool is_handing_over_ = false;

  std::mutex saving_;  // So that an older state never overtakes a newer.
  std::mutex mutex_;   // For changes of the job's state, and the next two.
  bool has_unsaved_ = false;
  bool is_stopping_ = false;
  std::condition_variable wake_;
  std::thread thread_;
};

}  // namespace dlrun
