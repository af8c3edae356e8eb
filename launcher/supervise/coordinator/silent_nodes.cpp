#include "supervise/coordinator/silent_nodes.hpp"

#include <algorithm>
#include <set>

namespace dlrun {
namespace {

constexpr Duration kAskWitnessesEvery{500};

// On top of kSilenceLimit. A witness that is away for less keeps its place.
constexpr Duration kWitnessIsGoneAfter = std::chrono::seconds(4);

}  // namespace

const Silence* SilentNodes::find(AgentId agent) const {
  const auto found = silences_.find(agent);
  return found != silences_.end() ? &found->second : nullptr;
}

void SilentNodes::add(AgentId agent, const std::string& reason) {
  silences_[agent] = {
      .member = roster_.members().at(agent), .since = effects_.now(), .reason = reason, .question = ++last_question_};
}

std::optional<Silence> SilentNodes::remove(AgentId agent) {
  auto found = silences_.extract(agent);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

void SilentNodes::excuse(Clock::duration time) {
  for (auto& [agent, silence] : silences_) silence.since = std::min(silence.since + time, effects_.now());
}

// The first, middle and last participant, and a spare, so that one failed switch rarely takes them all. The
// coordinator's own host is left out, since losing touch with it alone must not stop any rank.
std::vector<AgentId> SilentNodes::choose_witnesses(const AttemptPlan& plan) const {
  std::vector<AgentId> participants;
  std::set<AgentId> chosen;
  for (const auto& [agent, member] : roster_.members()) {
    const Silence* const silence = find(agent);
    if (silence != nullptr && effects_.now() - silence->since >= kWitnessIsGoneAfter) continue;
    if (member.hello.witness_port == 0 || member.address.empty() || member.unfit) continue;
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
  send_changed_rules(plan, attempt);
  // Messages arrive in order, so an agent that starts its ranks has the rule.
  for (const Participant& participant : plan.participants()) rules_[participant.agent].is_confirmed = true;
}

void SilentNodes::update_rules(const AttemptPlan& plan, int attempt) {
  if (may_replace_ != could_replace_a_node()) send_changed_rules(plan, attempt);
}

// While most nodes are silent, the coordinator's own link is the likelier cause, and the witnesses are still there.
void SilentNodes::renew_witnesses(const AttemptPlan& plan, int attempt) {
  const auto is_silent = [](const auto& entry) { return entry.second.is_silent; };
  if (2 * std::ranges::count_if(roster_.members(), is_silent) <= std::ssize(roster_.members())) {
    send_changed_rules(plan, attempt);
  }
}

void SilentNodes::send_changed_rules(const AttemptPlan& plan, int attempt) {
  may_replace_ = could_replace_a_node();
  const std::vector<AgentId> witnesses = may_replace_ ? choose_witnesses(plan) : std::vector<AgentId>();
  for (const Participant& participant : plan.participants()) {
    // A local link cannot break. A silent agent acts on the rule that it has, so we must too.
    if (participant.member.address.empty() || silences_.contains(participant.agent)) continue;
    Rule rule{.may_be_replaced = may_replace_};
    SilenceRule order{.may_be_replaced = may_replace_, .agent = static_cast<int>(participant.agent)};
    for (const AgentId witness : witnesses) {
      const Member& member = roster_.members().at(witness);
      if (member.address == participant.member.address) continue;  // It would be cut off too.
      order.witnesses.push_back({member.address, member.hello.witness_port});
      rule.witnesses.push_back(witness);
    }
    Rule& last = rules_[participant.agent];
    if (rule.may_be_replaced == last.may_be_replaced && rule.witnesses == last.witnesses) continue;
    order.serial = rule.serial = ++last_serial_;
    last = std::move(rule);
    effects_.send(participant.agent, {attempt, std::move(order)});
  }
}

bool SilentNodes::may_be_replaced(AgentId agent) const {
  const auto rule = rules_.find(agent);
  return rule != rules_.end() && rule->second.may_be_replaced && rule->second.is_confirmed;
}

void SilentNodes::on_rule_confirmed(AgentId agent, const SilenceRule& rule) {
  if (const auto found = rules_.find(agent); found != rules_.end() && rule.serial == found->second.serial) {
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
  if (!may_be_replaced(agent)) return false;
  const std::vector<AgentId>& witnesses = rules_.at(agent).witnesses;
  Silence& silence = silences_.at(agent);
  if (witnesses.empty() || silence.is_unheard) return true;
  if (silence.asked_at && effects_.now() - *silence.asked_at < kAskWitnessesEvery) return false;
  silence.asked_at = effects_.now();
  for (const AgentId witness : witnesses) {
    if (!silences_.contains(witness))
      effects_.send(witness, {attempt, AskWitness{silence.question, static_cast<int>(agent)}});
  }
  return false;
}

}  // namespace dlrun
