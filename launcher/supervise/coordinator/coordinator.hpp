// Makes the decisions for the whole job: when an attempt starts, whether there is a restart, and when the job has
// ended. This state machine runs in the main process of one host. It does no I/O and reads no clock.
//
//   gathering -> preparing -> checking -> running -> stopping -> finished
//       ^                                               |
//       +------------------- pausing <------------------+
//
// The phases from preparing to stopping are one Attempt. A job that could be requeued waits a moment before it
// finishes, if a node was lost or a rank was killed.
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
#include "supervise/coordinator/silent_nodes.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class Coordinator {
 public:
  Coordinator(CoordinatorConfig config, CoordinatorEffects& effects);

  // Before any agent has joined.
  void rename_run(std::string run_id, std::string run_name) {
    config_.run_id = std::move(run_id);
    config_.run_name = std::move(run_name);
  }

  void on_hello(AgentId agent, Member member);
  void on_message(AgentId agent, const Message& message);
  void on_lost(AgentId agent, const std::string& reason);  // Its process has ended.

  // Its link has broken, and then has been resumed.
  void on_silent(AgentId agent, const std::string& reason);
  void on_resumed(AgentId agent);
  int given_up_attempt(AgentId agent) const;  // As in Welcome.

  // The command that started the node with this index, or all nodes, has ended.
  void on_starter_ended(std::optional<int> index, const std::string& how);

  // From the user. SIGKILL cuts the grace short.
  void request_stop(int signal, bool is_slurms = false);
  void relay(int signal);
  // The allocation is ending. The ranks get the signal, unless they have it, and as long as they like to save.
  void let_ranks_save(int signal, bool they_have_it);
  void note_awake();  // This process was stopped, and most likely the whole job.

  // For --inspect. The first gives the run, with the hosts that have ranks as its silent ones. Each of those answers
  // the second through CoordinatorEffects::inspected.
  JobEvidence describe_run() const;
  void inspect(const AskEvidence& question);

  void say_once(const std::string& text, const std::string& host = "");
  bool has_members() const { return !roster_.members().empty(); }
  // Some node was lost or given up, so a starter such as srun may wait for it for ever.
  bool has_lost_a_node() const { return has_lost_a_node_; }
  // Until then, other connections that were on a broken link, such as srun's, may still be waiting to resend.
  Clock::time_point links_settle_at() const { return links_settle_at_; }
  bool has_member(AgentId agent) const { return roster_.members().contains(agent); }

  // Call on_deadline() at this time, unless another call comes first and changes it.
  std::optional<Clock::time_point> deadline() const;
  void on_deadline();

 private:
  enum class Phase { kGathering, kAttempting, kPausing, kAwaitingLosses, kFinished };

  void on_stop(AgentId agent, const Stop& stop);
  void stop_job(Stop order, int signal_to_name);
  void note_new_member();
  void lose(AgentId agent, const std::string& reason, bool is_at_fault = true);

  void gather();
  bool can_gather() const;
  // The first counts silent nodes, which may come back.
  bool has_enough_nodes() const { return roster_.fit_members() >= roster_.min_participants(); }
  bool can_start() const { return roster_.available_members() >= roster_.min_participants(); }
  void start_if_gathered();
  void report_waiting();

  void start_attempt();
  void let_master_follow_rank_0();
  void grow();
  void go_on_if_attempt_ended();
  void restart_after(Verdict verdict, Clock::duration ran_for);
  void finish_after_further_losses(Verdict verdict);
  void record_missing_nodes();
  void regather();
  void finish(Verdict verdict);

  // In coordinator_silence.cpp.
  void review_silences();
  void on_job_control(int signal);
  void announce_silences();
  void give_up_on_all();
  void lose_all_if_silent();
  bool waiting_cannot_help() const;
  bool is_cut_off() const;
  bool hold_back(AgentId agent, const Member& newcomer);
  bool has_been_succeeded(const Silence& silence) const;
  void admit_held_back();

  void mark_unfit(AgentId agent, const std::string& problem);
  void dismiss_leavers();
  void send_away(AgentId agent, Finish finish);
  void remove(AgentId agent);
  void tell_everyone(const std::string& text);
  void broadcast(const Body& body);
  void record(JobEvent event);

  CoordinatorConfig config_;
  CoordinatorEffects& effects_;
  Roster roster_;
  SilentNodes silent_;
  RestartPolicy restarts_;
  int starts_;
  Phase phase_ = Phase::kGathering;
  std::optional<Attempt> attempt_;
  int next_attempt_ = 0;
  std::string master_host_;  // In the last attempt, as are these.
  std::set<AgentId> last_participants_;
  Verdict last_failure_;
  std::string lost_output_;

  Clock::time_point gathering_since_;
  std::optional<Clock::time_point> wake_at_;   // To say who is missing, or to end a pause.
  std::optional<Clock::time_point> start_at_;  // To start, or start again, with the nodes that there are by then.
  std::set<int> given_up_;                     // The indexes of nodes that we started, and that will not come.
  std::map<AgentId, int> leaving_;             // Once their ranks have ended. With the signal that each got.
  std::optional<Verdict> requested_;           // Empty of a cause if a failure came before the request.
  NoticeFilter notices_;

  std::optional<Clock::time_point> review_at_;                         // While any agent is silent.
  std::map<AgentId, std::pair<Member, Clock::time_point>> held_back_;  // Newcomers for a silent member's place.
  std::vector<std::string> returned_;  // Hosts whose silence was announced, and whose return was not yet.
  std::optional<Clock::time_point> stop_is_over_at_;  // When the ranks' time to save after a requested stop ends.
  Clock::time_point links_settle_at_;
  bool is_suspended_ = false;
  bool has_lost_a_node_ = false;
  bool had_killed_rank_ = false;  // In the last attempt, by SIGKILL.
  bool may_restart_ = true;       // False once a node was given up whose ranks may still be running.
};

}  // namespace dlrun
