// The job's one decision maker: a state machine that does no I/O and reads no clock.
//
//   gathering -> preparing -> running -> stopping -> finished
#pragma once

#include <optional>
#include <set>
#include <string>

#include "dlrun/environment.hpp"
#include "dlrun/options.hpp"
#include "rendezvous/messages.hpp"
#include "supervise/blame.hpp"
#include "supervise/roster.hpp"

namespace dlrun {

struct CoordinatorConfig {
  RosterRules rules;
  Options options;
  Environment user_environment;
  std::string run_id;
  std::string run_name;
  std::optional<Endpoint> endpoint;  // Where the user told the nodes to meet.
  bool ranks_take_port = false;
  bool started_the_agents = false;  // So one that leaves while we gather will not come back.
  bool may_queue = false;
  Duration join_timeout{};
};

// What the coordinator does to the world. No call comes back into it.
class CoordinatorEffects {
 public:
  virtual ~CoordinatorEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void send(AgentId agent, const Message& message) = 0;
  virtual void disconnect(AgentId agent) = 0;
  virtual void stop_listening() = 0;
  virtual void say(const std::string& text) = 0;
  virtual std::string name_or_address(const std::string& name, const std::string& address) = 0;
  virtual void finish(const Verdict& verdict) = 0;
};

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

  void say_once(const std::string& text);
  bool has_members() const { return !roster_.members().empty(); }
  bool has_member(AgentId agent) const { return roster_.members().contains(agent); }

  // Call on_deadline() at this time, unless another call comes first and changes it.
  std::optional<Clock::time_point> deadline() const { return deadline_; }
  void on_deadline();

 private:
  enum class Phase { kGathering, kPreparing, kRunning, kStopping, kFinished };

  void prepare();
  void start();
  void react_to_failure();
  void stop(Stop order);
  void end_attempt_if_idle();
  void finish(const Verdict& verdict);

  void report_waiting();
  void give_up_on_busy_agents();
  void broadcast(const Body& body);
  const Member& member(AgentId agent) const { return roster_.members().at(agent); }
  std::string master_address() const;
  std::string neighbour_of(const Seat& seat) const;

  CoordinatorConfig config_;
  CoordinatorEffects& effects_;
  Roster roster_;
  Phase phase_ = Phase::kGathering;
  std::optional<Clock::time_point> deadline_;
  Clock::time_point gathering_since_;
  std::set<std::string> said_;
  int requested_signal_ = 0;

  // Of the current attempt.
  int attempt_ = 0;
  Seating seating_;
  Master master_;
  std::set<AgentId> awaited_;  // To be ready while preparing, and to be idle after that.
  Blame blame_;
};

}  // namespace dlrun
