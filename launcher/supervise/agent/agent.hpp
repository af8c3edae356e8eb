// Decides what a node does with the coordinator's orders, with signals and with its ranks' exits. This state machine
// runs in the agent process. It does no I/O and reads no clock.
//
//   idle -> [loading] -> running -> clearing (strays are killed, output is written) -> idle ... -> exited
#pragma once

#include <optional>
#include <string>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

// A profiler may take minutes to turn its samples into a report, long after the program has ended.
inline constexpr Duration kTimeForReports = std::chrono::minutes(10);

struct AgentConfig {
  Duration grace{};
  std::string coordinator;       // How to name it, if it is lost.
  bool has_own_console = false;  // It has a console of its own, on which the coordinator's words do not appear.
  bool started_by_coordinator = false;
  bool shares_exit_code = false;  // Its starter makes one exit code of those of all.
  bool grace_was_given = false;   // By the user or the site.
  bool may_requeue = false;       // Then the coordinator must hear of each signal, which may be a warning from Slurm.
};

// What the agent does to its node. No call comes back into it.
class AgentEffects {
 public:
  virtual ~AgentEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void send(const Message& message) = 0;
  virtual void say(const std::string& text) = 0;

  // These three throw if the node cannot do it. Some ranks may be running then.
  virtual Ready prepare(const Prepare& order) = 0;
  virtual bool load(const Start& /*order*/) { return true; }  // If false, on_loaded() follows.
  virtual void start_ranks(const Start& order) = 0;

  // Each sends its own answer, in its own time.
  virtual void check(const Check& order) = 0;
  virtual void report_activity() = 0;
  virtual void report_evidence(const AskEvidence& order) = 0;

  virtual int running_ranks() const = 0;  // With those whose shell has ended, but not yet the program that it started.
  virtual void signal_ranks(int signal, bool to_stop) = 0;

  // Kills all but the tools of the wrap option that may be writing a report. Whether there is one.
  virtual bool kill_all_but_tools() { return false; }

  // Kills whatever the ranks left behind and writes their last output. Answered by on_cleared().
  virtual void clear() = 0;

  // Kills everything first.
  virtual void exit(int exit_code) = 0;
};

class Agent {
 public:
  Agent(AgentConfig config, AgentEffects& effects) : config_(std::move(config)), effects_(effects) {}

  void on_message(const Message& message);
  // Ranks that are stopping keep their grace if `job_is_ending`, since no others will take their place.
  void on_coordinator_lost(const std::string& reason, bool job_is_ending = false);
  // Kills the ranks, since others may take their place. No rank of `given_up_attempt` starts afterwards.
  void abandon(std::optional<int> given_up_attempt);
  void on_loaded();
  void on_rank_ended(RankExit ended);
  void on_children_ended() { clear_if_ranks_ended(); }
  void on_cleared(Idle idle = {});

  // From this node's user or scheduler. SIGKILL cuts the grace short.
  void request_stop(int signal, bool is_slurms = false);
  void relay(int signal);

  std::optional<Clock::time_point> deadline() const { return deadline_; }
  void on_deadline();

  int attempt() const { return attempt_; }

 private:
  enum class Phase { kIdle, kLoading, kRunning, kClearing, kExited };

  void start(const Start& order);
  void stop_ranks(int signal, bool is_slurms = false);
  bool waits_for_tools();
  void clear_if_ranks_ended();
  void exit_when_idle(Finish finish);

  AgentConfig config_;
  AgentEffects& effects_;
  Phase phase_ = Phase::kIdle;
  int attempt_ = 0;
  int given_up_attempt_ = -1;
  bool has_started_ = false;
  bool stopping_ = false;
  std::optional<Clock::time_point> deadline_;
  std::optional<Clock::time_point> reports_due_;  // Once the grace is over, and tools are still at work.
  std::optional<Start> held_;                     // While loading.
  std::optional<Message> next_attempt_;           // A Prepare that came too early.
  std::optional<Finish> ending_;
};

}  // namespace dlrun
