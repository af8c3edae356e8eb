// Keeps track of the agents whose links are broken, and of whether their ranks are known to be gone;
// protocol/silence.hpp has the rules. It is a part of the Coordinator state machine, and runs in the main process.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "supervise/coordinator/attempt.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

struct Silence {
  Member member;
  Clock::time_point since;
  std::string reason;  // Goes on from "its agent ".
  bool was_announced = false;
  std::optional<int> replaced_in;  // The attempt. The agent is no member then, but may become one again.

  int question = 0;  // Tells the witnesses' answers about this silence from those about an earlier one.
  std::optional<Clock::time_point> asked_at;
  bool is_unheard = false;  // By a witness.
};

class SilentNodes {
 public:
  SilentNodes(const Roster& roster, CoordinatorEffects& effects) : roster_(roster), effects_(effects) {}

  std::map<AgentId, Silence>& all() { return silences_; }
  const Silence* find(AgentId agent) const;
  void add(AgentId agent, const std::string& reason);
  std::optional<Silence> remove(AgentId agent);

  // Leaves out of each silence some time in which its agent could not have come back, or not have been heard.
  void excuse(Clock::duration time);

  // Tells the participants whether they may be replaced. Call it before an attempt's first order.
  void send_rules(const AttemptPlan& plan, int attempt);

  // The same during the attempt, if a change of members has changed the answer.
  void update_rules(const AttemptPlan& plan, int attempt);

  // Takes other witnesses for those that are gone. An agent kills its ranks if one of its witnesses does not answer.
  void renew_witnesses(const AttemptPlan& plan, int attempt);

  // Whether it has agreed to kill its ranks if it is cut off.
  bool may_be_replaced(AgentId agent) const;

  void on_rule_confirmed(AgentId agent, const SilenceRule& rule);
  void on_testimony(AgentId witness, const Testimony& testimony);

  // For an agent that has been silent for kReplaceAfter. Until it is true, this asks the witnesses from time to time.
  bool has_killed_its_ranks(AgentId agent, int attempt);

 private:
  struct Rule {
    int serial = 0;
    bool may_be_replaced = false;
    std::vector<AgentId> witnesses;
    bool is_confirmed = false;
  };

  bool could_replace_a_node() const { return roster_.fit_members() > roster_.min_participants(); }
  std::vector<AgentId> choose_witnesses(const AttemptPlan& plan) const;
  void send_changed_rules(const AttemptPlan& plan, int attempt);

  const Roster& roster_;
  CoordinatorEffects& effects_;
  std::map<AgentId, Silence> silences_;
  std::map<AgentId, Rule> rules_;  // The last that each agent was sent.
  bool may_replace_ = false;
  int last_serial_ = 0;
  int last_question_ = 0;
};

}  // namespace dlrun
