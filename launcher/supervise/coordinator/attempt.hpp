// Leads one attempt from its first order until none of its ranks is left: prepare, check, start and stop. It is a part
// of the Coordinator state machine, and runs in the main process.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/attempt_plan.hpp"
#include "supervise/coordinator/hang_timer.hpp"
#include "supervise/coordinator/job_warnings.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

// What the coordinator does to the world. No call comes back into it.
class CoordinatorEffects : public Resolver {
 public:
  virtual Clock::time_point now() const = 0;
  virtual void send(AgentId agent, const Message& message) = 0;
  virtual void disconnect(AgentId agent) = 0;
  virtual void stop_listening() = 0;
  virtual void say(const std::string& text) = 0;
  virtual void record(const JobEvent& event) = 0;
  virtual bool may_start_ranks() const = 0;  // False until etcd, if the job has one, holds the attempt's start.
  virtual void inspected(const Evidence& /*evidence*/) {}
  virtual void signalled(int /*signal*/, bool /*may_be_slurms*/) {}  // From outside the job.
  virtual void finish(const Verdict& verdict) = 0;
};

class Attempt {
 public:
  Attempt(int number, Progress progress, AttemptPlan plan, Duration timeout, CoordinatorEffects& effects);

  int number() const { return number_; }
  const AttemptPlan& plan() const { return plan_; }

  // A message of this attempt's.
  void on_message(AgentId agent, const Body& body);
  // False for a spare, and for a participant whose ranks have all ended.
  bool depends_on(AgentId agent) const;
  bool has_started(AgentId agent) const;

  // For an agent that the attempt depends on. With no text, the report does not name its node.
  void on_lost(AgentId agent, const std::optional<std::string>& text);

  // While an agent that it depends on is silent, the attempt waits for it with no time limit of its own.
  void on_silent(AgentId agent);
  void on_resumed(AgentId agent);

  // The cause of the attempt's failure, unless it has one already.
  void fail(Verdict verdict);
  std::optional<Clock::time_point> deadline() const;
  void on_deadline();
  // Time has passed in which the agents could not answer, or we could not listen.
  void allow_more_time();

  // False if it is stopping already.
  bool stop(Stop order);

  // Stops the ranks for a change of nodes. However they exit after that, it does not count as a failure.
  void stop_to_resize();

  // The agents that have ranks running, with their hosts.
  std::map<AgentId, std::string> running_agents() const;
  const std::vector<RankEvidence>& ended_ranks() const { return blame_.evidence().ranks; }

  bool is_over() const { return phase_ == Phase::kOver; }
  bool is_training() const { return phase_ == Phase::kRunning && !blame_.has_failure() && !blame_.first_success(); }

  bool has_failed() const { return phase_ == Phase::kStopping && !has_succeeded_ && blame_.has_failure(); }

  // Once it is over.
  bool has_completed() const { return has_succeeded_ || (!was_stopped_ && !blame_.has_failure()); }
  Verdict verdict() const { return has_succeeded_ ? Verdict() : blame_.verdict(); }
  int ranks_ended_with(int exit_code) const { return exit_codes_.contains(exit_code) ? exit_codes_.at(exit_code) : 0; }
  std::optional<Clock::time_point> started_at() const { return started_at_; }
  const std::map<AgentId, std::string>& unfit() const { return unfit_; }
  const std::set<AgentId>& unresponsive() const { return unresponsive_; }

 private:
  enum class Phase { kPreparing, kChecking, kRunning, kStopping, kOver };

  void order_all(Phase phase, const std::function<Body(const Participant&)>& order);
  void on_ready(const Participant& participant, const Ready& ready);
  void on_checked(const Participant& participant, const Checked& checked);
  void suspect_the_master();
  Verdict describe_unfit() const;
  void start();
  void start_once_recorded();
  void start_participants(std::optional<int> connections_to_master);
  void on_fault(const Participant& participant, const Fault& fault);
  void on_rank_ended(const Participant& participant, const RankExit& ended);
  void on_evidence(AgentId agent, const Evidence& evidence);
  void ask_all(const Body& question);
  void warn(const std::optional<std::string>& warning);
  bool end_by_rule(const RankExit& ended);
  void react_to_failure();
  void follow(HangTimer::Step step);
  void give_up_on_busy_agents();
  void end_if_idle();
  std::vector<std::string> hosts_of(const std::set<AgentId>& agents) const;

  int number_;
  Progress progress_;
  AttemptPlan plan_;
  Duration timeout_;
  CoordinatorEffects& effects_;
  Phase phase_ = Phase::kPreparing;
  std::set<AgentId> awaited_;  // Agents that have yet to answer the last order or, once started, to become idle.
  std::size_t participants_started_ = 0;
  std::set<int> unfinished_ranks_;  // Of those that the job's end rule waits for.
  std::optional<Clock::time_point> started_at_;
  std::optional<Clock::time_point> try_start_at_;
  std::optional<Clock::time_point> give_up_at_;  // On an answer, or on hearing of a failure's cause.
  JobWarnings warnings_;
  std::optional<HangTimer> hang_timer_;
  Blame blame_;
  std::map<int, int> exit_codes_;      // With how many ranks had each.
  std::set<AgentId> asked_for_cause_;  // They have yet to say what their ranks were doing at the failure.
  bool was_stopped_ = false;
  bool is_resizing_ = false;
  bool has_succeeded_ = false;
  std::map<AgentId, std::string> unfit_;  // With what is wrong.
  std::set<AgentId> cut_off_from_master_;
  std::set<AgentId> unresponsive_;
  std::set<AgentId> silent_;
  std::set<AgentId> lost_;
};

}  // namespace dlrun
