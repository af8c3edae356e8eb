// Keeps track of one leader's lease in etcd. On the leader it renews the lease and saves the job's state; on the other
// nodes it asks how long the lease will last. This state machine runs in the main process. It reads no clock, and does
// no I/O except through its effects and the Etcd interface.
//
// There are never two worlds, because nobody can be elected while the lease lasts, and every node kills its ranks a
// tenth of the lease before the last moment to which it knows the lease to last. The leader steps down sooner, at half
// the lease, so that it does not take an outage of etcd for a loss of nodes.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/etcd/job_keys.hpp"
#include "supervise/etcd/lease_deadline.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

// How often a node asks etcd.
inline Duration poll_interval(Duration lease_time) { return lease_time / 20; }

struct ElectionResult {
  bool is_ours = false;  // This node is the leader.
  Leader leader;
  Etcd::Entry leader_entry;
  Clock::time_point lease_end;
  JobState state;
  Verdict last_failure;  // The loss of the last leader, if that ended an attempt.
};

// A slow etcd must not hold up the event loop, so a second thread calls on_deadline(). Only one thread is inside the
// LeaseKeeper at a time, except while one of them is in either of the last two calls here.
class LeaseKeeperEffects {
 public:
  virtual ~LeaseKeeperEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void say(const std::string& text) = 0;

  // Runs `call`, which waits for etcd and reads nothing that the other thread changes.
  virtual void call_unlocked(const std::function<void()>& call) = 0;

  // Blocks until the other thread's call_unlocked() has returned, or for less.
  virtual void wait_for_other_thread() = 0;
};

class LeaseKeeper {
 public:
  LeaseKeeper(const JobKeys& job, ElectionResult elected, bool is_elastic, LeaseDeadline& lease_deadline,
              LeaseKeeperEffects& effects);

  // Saves the coordinator's events in etcd. Blocks at the end of the job.
  void on_event(const JobEvent& event);

  // Whether etcd holds the last attempt that has started, so that the next leader would know of its ranks. If that
  // takes too long, must_step_down() becomes true instead.
  bool may_start_ranks() const { return !save_start_by_ && !lease_is_in_doubt(); }

  // This node has been told to stop. True if it is the leader, and should leave the job to the other nodes.
  bool on_stop_signal(int signal);

  // For the leader: its lease is in doubt, or it is leaving the job and all ranks have ended.
  bool must_step_down() const;

  // For any other node, once its agent has exited: it did so because the leader was lost, and the job may go on.
  bool agent_lost_leader() const {
    return !elected_.is_ours && (lease_deadline_.lost_coordinator || lease_deadline_.lease_ran_out);
  }

  // Stops renewing. The leader saves the state and, if no rank can be running, revokes the lease, so that the next
  // leader or run need not wait for it. That is done once there is no deadline left.
  void resign();

  // For when this node has stepped down or lost the leader. If it was told to stop, it should resign and exit with
  // this error. Otherwise it should say why its ranks have stopped, and campaign again.
  std::optional<Error> stop_error() const;
  void say_why_ranks_stopped(const std::string& host);

  // Call on_deadline() at this time, unless another call comes first and changes it. It blocks while it asks etcd.
  std::optional<Clock::time_point> deadline() const { return deadline_; }
  void on_deadline();

  const ElectionResult& elected() const { return elected_; }
  const LeaseDeadline& lease_deadline() const { return lease_deadline_; }

 private:
  enum class Phase { kRenewing, kJobEnded, kResigning };

  void confirm_lease();
  void try_to_resign();
  void set_lease_end(Clock::time_point end);
  bool save();
  void say_why_start_waits(const std::string& problem);
  bool lease_is_in_doubt() const { return effects_.now() >= earliest({step_down_at_, save_start_by_}); }
  const JobState& state() const { return elected_.state; }

  const JobKeys& job_;
  ElectionResult elected_;
  bool is_elastic_;
  LeaseDeadline& lease_deadline_;
  LeaseKeeperEffects& effects_;

  Phase phase_ = Phase::kRenewing;
  std::optional<Clock::time_point> deadline_;
  Clock::time_point step_down_at_;
  std::optional<Clock::time_point> save_start_by_;  // While an attempt waits for etcd.
  bool has_said_why_ = false;                       // That attempt waits.
  bool etcd_answers_ = true;
  bool has_unsaved_ = false;
  bool is_saving_ = false;
  int stop_signal_ = 0;
  bool is_handing_over_ = false;
};

}  // namespace dlrun
