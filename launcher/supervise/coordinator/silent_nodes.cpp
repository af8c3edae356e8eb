#include "supervise/coordinator/silent_nodes.hpp"

#include <algorithm>
#include <set>

namespace dlrun {
namespace {

constexpr Duration kAskWitnessesEvery{500};

}  // namespace

const Silence* SilentNodes::find(AgentId agent) const {
  const auto found = silences_.find(agent);
  return found != silences_.end() ? &found->second : nullptr;
}

void SilentNodes::add(AgentId agent, const std::string& reason) {
  silences_[agent] = {.member = roster_.members().at(agent),
                      .since = effects_.now(),
                      .reason = reason,

                      .question = ++last_question_};
}

std::optional<Silence> SilentNodes::remove(AgentId agent) {
  auto found = silences_.extract(agent);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

// The first, middle and last participant, and a spare, so that one failed switch rarely takes them all. The
// coordinator's own host is left out, since losing touch with it alone must not stop any rank.
std::vector<AgentId> SilentNodes::choose_witnesses(const AttemptPlan& plan) const {
  std::vector<AgentId> participants;
  std::set<AgentId> chosen;
  for (const auto& [agent, member] : roster_.members()) {
    if (member.hello.witness_port == 0 || member.address.empty() || !member.can_take_part()) continue;
    if (plan.participant_of(agent) != nullptr) {
      participants.push_back(agent);
    } else if (chosen.empty()) {
      chosen.insert(agent);
    }
  }
  if (!participants.empty()) {
    chosen.insert({participants.front(), participants[participants.size() / 2], participants.back()});
  }
  return {chosen.begin(), chosen.end()};
}

void SilentNodes::send_rules(const AttemptPlan& plan, int attempt) {
  may_replace_ = false;
  rules_.clear();
  if (!could_replace_a_node() && serial_ > 0) may_replace_ = true;  // So that an earlier attempt's rule is withdrawn.
  update_rules(plan, attempt);
  // Messages arrive in order, so an agent that starts its ranks has the rule.
  for (auto& [agent, rule] : rules_) rule.is_confirmed = true;
}

void SilentNodes::update_rules(const AttemptPlan& plan, int attempt) {
  if (std::exchange(may_replace_, could_replace_a_node()) == could_replace_a_node()) return;
  rules_.clear();
  ++serial_;
  const std::vector<AgentId> witnesses = may_replace_ ? choose_witnesses(plan) : std::vector<AgentId>();
  for (const Participant& participant : plan.participants()) {
    if (participant.member.address.empty()) continue;  // Its link cannot break.
    SilenceRule order{.serial = serial_, .may_be_replaced = may_replace_, .agent = static_cast<int>(participant.agent)};
    if (may_replace_) rules_[participant.agent] = {};
    for (const AgentId witness : witnesses) {
      const Member& member = roster_.members().at(witness);
      if (member.address == participant.member.address) continue;  // It would be cut off too.
      order.witnesses.push_back({member.address, member.hello.witness_port});
      rules_[participant.agent].witnesses.push_back(witness);
    }
    effects_.send(participant.agent, {attempt, std::move(order)});
  }
}

void SilentNodes::on_rule_confirmed(AgentId agent, const SilenceRule& rule) {
  if (const auto found = rules_.find(agent); found != rules_.end() && rule.serial == serial_) {
    found->second.is_confirmed = true;
  }
}

void SilentNodes::on_testimony(AgentId witness, const Testimony& testimony) {
  const auto silence = silences_.find(testimony.agent);
  const auto rule = rules_.find(testimony.agent);
  if (silence == silences_.end() || rule == rules_.end() || silence->second.question != testimony.question) return;
  if (std::ranges::count(rule->second.witnesses, witness) > 0) silence->second.is_unheard |= !testimony.was_heard;
}

bool SilentNodes::has_killed_its_ranks(AgentId agent, int attempt) {
  const auto rule = rules_.find(agent);
  if (rule == rules_.end() || !rule->second.is_confirmed) return false;
  Silence& silence = silences_.at(agent);
  if (rule->second.witnesses.empty() || silence.is_unheard) return true;
  if (silence.asked_at && effects_.now() - *silence.asked_at < kAskWitnessesEvery) return false;
  silence.asked_at = effects_.now();
  for (const AgentId witness : rule->second.witnesses) {
    if (!silences_.contains(witness))
      effects_.send(witness, {attempt, AskWitness{silence.question, static_cast<int>(agent)}});
  }
  return false;
}

}  // namespace dlrun
