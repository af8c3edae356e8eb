// Makes the decisions for the whole job: when an attempt starts, whether there is a restart, and when the job has
// ended. This state machine runs in the main process of one host. It does no I/O and reads no clock.
//
//   gathering -> preparing -> checking -> running -> stopping -> finished
//       ^                                               |
//       +------------------- pausing <------------------+
//
// The phases from preparing to stopping are one Attempt.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "dlrun/base/notice_filter.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/attempt.hpp"
#include "supervise/coordinator/coordinator_config.hpp"
#include "supervise/coordinator/restart_policy.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class Coordinator {
 public:
  Coordinator(CoordinatorConfig config, CoordinatorEffects& effects);

  void on_hello(AgentId agent, Member member);
  void on_message(AgentId agent, const Message& message);
  void on_lost(AgentId agent, const std::string& reason);

  // The command that started the node with this index, or all nodes, has ended.
  void on_starter_ended(std::optional<int> index, const std::string& how);

  // From the user. SIGKILL cuts the grace short.
  void request_stop(int signal);
  void relay(int signal);
  void note_awake();  // The job was suspended, so its silence is no hang.

  void say_once(const std::string& text, const std::string& host = "");
  bool has_members() const { return !roster_.members().empty(); }
  bool has_member(AgentId agent) const { return roster_.members().contains(agent); }

  // Call on_deadline() at this time, unless another call comes first and changes it.
  std::optional<Clock::time_point> deadline() const;
  void on_deadline();

 private:
  enum class Phase { kGathering, kAttempting, kPausing, kFinished };

  void gather();
  bool can_gather() const;
  bool has_enough_nodes() const { return roster_.fit_members() >= roster_.min_participants(); }
  void start_if_gathered();
  void report_waiting();

  void start_attempt();
  void let_master_follow_rank_0();
  void grow();
  void go_on_if_attempt_ended();
  void restart_after(Verdict verdict, Clock::duration ran_for);
  void regather();
  void finish(Verdict verdict);

  void mark_unfit(AgentId agent, const std::string& problem);
  void dismiss_leavers();
  void remove(AgentId agent);
  void tell_everyone(const std::string& text);
  void broadcast(const Body& body);
  void record(JobEvent event);

  CoordinatorConfig config_;
  CoordinatorEffects& effects_;
  Roster roster_;
  RestartPolicy restarts_;
  int starts_;
  Phase phase_ = Phase::kGathering;
  std::optional<Attempt> attempt_;
  int next_attempt_ = 0;
  std::string master_host_;  // In the last attempt.
  Verdict last_failure_;
  std::string lost_output_;

  Clock::time_point gathering_since_;
  std::optional<Clock::time_point> wake_at_;   // To say who is missing, or to end a pause.
  std::optional<Clock::time_point> start_at_;  // To start, or start again, with the nodes that there are by then.
  std::set<int> given_up_;                     // The indexes of nodes that we started, and that will not come.
  std::map<AgentId, int> leaving_;             // Once their ranks have ended. With the signal that each got.
  std::optional<Verdict> requested_;           // Empty of a cause if a failure came before the request.
  NoticeFilter notices_;
};

}  // namespace dlrun
