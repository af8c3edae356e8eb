// The Coordinator's decisions about agents whose links are broken: to wait, to replace a node, or to give it up. It
// says early that a node is silent, but acts only when that helps. Runs in the main process.
#include <algorithm>
#include <csignal>

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/coordinator.hpp"

namespace dlrun {
namespace {

constexpr Duration kReviewInterval{250};

// On top of kSilenceLimit. A shorter break is not worth a message.
constexpr Duration kAnnounceAfter = std::chrono::seconds(4);

// Nodes that were cut off together notice it up to a probe apart, and are announced together.
constexpr Duration kAnnounceWithin = std::chrono::seconds(2);

// TCP doubles its pause between attempts to resend, up to this.
constexpr Duration kLongestResendPause = std::chrono::seconds(120);

}  // namespace

void Coordinator::on_silent(AgentId agent, const std::string& reason) {
  if (phase_ == Phase::kFinished) return;
  if (!has_member(agent)) {  // If it is still there, it finds that out when it dials again.
    held_back_.erase(agent);
    effects_.disconnect(agent);
    return;
  }
  silent_.add(agent, reason);
  roster_.set_silent(agent, true);
  if (attempt_) attempt_->on_silent(agent);
  if (!review_at_) review_at_ = effects_.now() + kReviewInterval;
}

int Coordinator::given_up_attempt(AgentId agent) const {
  const Silence* const silence = silent_.find(agent);
  return silence != nullptr ? silence->replaced_in.value_or(-1) : -1;
}

void Coordinator::on_resumed(AgentId agent) {
  const std::optional<Silence> silence = silent_.remove(agent);
  if (!silence) return;
  const auto resend_pause = std::min<Clock::duration>(effects_.now() - silence->since, kLongestResendPause);
  links_settle_at_ = std::max(links_settle_at_, effects_.now() + resend_pause + 2 * kSilenceLimit);
  if (silence->replaced_in) {
    given_up_.erase(silence->member.hello.index);
    on_hello(agent, silence->member);
    if (!has_member(agent)) return;
    const bool is_spare = attempt_ && std::ssize(attempt_->plan().participants()) == roster_.max_participants();
    effects_.say(fmt::format("{} is back{}", silence->member.name(), is_spare ? ", and is a spare now" : ""));
    return;
  }
  if (phase_ == Phase::kFinished) return;
  roster_.set_silent(agent, false);
  if (silence->was_announced) returned_.push_back(silence->member.hello.host);
  if (attempt_) attempt_->on_resumed(agent);
  note_new_member();
}

// Slurm suspends and resumes all nodes at once. A node that was started by itself may be stopped alone.
void Coordinator::on_job_control(int signal) {
  if (config_.started_the_agents || config_.started_together) is_suspended_ = signal == SIGTSTP;
}

void Coordinator::review_silences() {
  if (is_suspended_) silent_.excuse(kReplaceAfter);  // A stopped agent cannot dial again.
  announce_silences();
  std::vector<AgentId> overdue;
  for (const auto& [agent, silence] : silent_.all()) {
    const auto waited = effects_.now() - silence.since;
    if (waited >= std::min(kReplaceAfter, config_.options.node_timeout + kCoordinatorsMargin)) overdue.push_back(agent);
  }
  for (const AgentId agent : overdue) {
    if (phase_ == Phase::kFinished || silent_.find(agent) == nullptr) continue;
    Silence& silence = silent_.all().at(agent);
    const bool has_timed_out = effects_.now() - silence.since >= config_.options.node_timeout + kCoordinatorsMargin;
    const bool is_needed = attempt_ && attempt_->depends_on(agent);
    const bool is_hopeless = is_needed && waiting_cannot_help();
    if (is_hopeless && !has_timed_out) may_restart_ = false;
    if (has_timed_out && attempt_ && !silence.replaced_in && is_cut_off()) {
      give_up_on_all();
    } else if (has_timed_out || is_hopeless || has_been_succeeded(silence)) {
      const std::string reason = silence.reason;
      effects_.disconnect(agent);
      on_lost(agent, reason);
    } else if (is_needed && can_start() &&
               (!attempt_->has_started(agent) || silent_.has_killed_its_ranks(agent, attempt_->number()))) {
      silence.replaced_in = attempt_->number();
      lose(agent, std::string(silence.reason));
    }
  }
  admit_held_back();
  if (attempt_) silent_.renew_witnesses(attempt_->plan(), attempt_->number());
  if (phase_ != Phase::kFinished && !silent_.all().empty()) review_at_ = effects_.now() + kReviewInterval;
}

// Whether the job is going to end whatever becomes of this node.
bool Coordinator::waiting_cannot_help() const {
  if (requested_) return stop_is_over_at_ && effects_.now() >= *stop_is_over_at_;
  if (roster_.is_elastic() || roster_.fit_members() > roster_.min_participants()) return false;
  return attempt_->has_failed() && (!restarts_.has_one_left() || !can_gather());
}

// If every other host is silent at once, the fault is likelier ours than theirs.
bool Coordinator::is_cut_off() const {
  int remote = 0;
  for (const auto& [agent, member] : roster_.members()) {
    if (member.address.empty()) continue;
    if (!member.is_silent) return false;
    ++remote;
  }
  return remote > 0;
}

void Coordinator::give_up_on_all() {
  std::vector<AgentId> agents;
  std::vector<std::string> hosts;
  for (const auto& [agent, silence] : silent_.all()) {
    if (silence.replaced_in) continue;
    agents.push_back(agent);
    hosts.push_back(silence.member.hello.host);
  }
  attempt_->fail({kExitFailure,
                  {fmt::format("{} had no contact with {} for {}; the fault may be in its own network",
                               config_.own_host, name_hosts(hosts), format_duration(config_.options.node_timeout))},
                  {Cause::Kind::kNodeLost}});
  for (const AgentId agent : agents) {
    // One that fell silent later has yet to kill its ranks.
    const auto waited = effects_.now() - silent_.remove(agent)->since;
    if (waited < config_.options.node_timeout + kTimeToKill) may_restart_ = false;
    effects_.disconnect(agent);
    if (phase_ != Phase::kFinished) lose(agent, "stopped answering", /*is_at_fault=*/false);
  }
}

// An agent that is killed with unread data resets its connection, and so counts only as silent.
void Coordinator::lose_all_if_silent() {
  if (!std::ranges::all_of(roster_.members(), [](const auto& entry) { return entry.second.is_silent; })) return;
  while (has_members()) {
    const AgentId agent = roster_.members().begin()->first;
    const std::string reason = silent_.all().at(agent).reason;
    effects_.disconnect(agent);
    on_lost(agent, reason);
  }
}

void Coordinator::announce_silences() {
  if (!returned_.empty()) effects_.say("in contact with " + name_hosts(std::exchange(returned_, {})) + " again");
  const auto is_older_than = [this](Duration age) {
    return [this, age](const auto& entry) {
      return !entry.second.was_announced && effects_.now() - entry.second.since >= age;
    };
  };
  if (requested_ || std::ranges::none_of(silent_.all(), is_older_than(kAnnounceAfter))) return;
  std::vector<std::string> hosts;
  bool goes_on = can_start();
  for (auto& entry : silent_.all()) {
    if (!is_older_than(kAnnounceAfter - kAnnounceWithin)(entry)) continue;
    entry.second.was_announced = true;
    if (attempt_ && attempt_->has_started(entry.first)) goes_on &= silent_.may_be_replaced(entry.first);
    hosts.push_back(entry.second.member.hello.host);
  }
  const std::string waiting = fmt::format("waiting up to {} ({})", format_duration(config_.options.node_timeout),
                                          config_.options.flag("node-timeout"));
  effects_.say(fmt::format("{} has no contact with {}; {}", config_.own_host, name_hosts(hosts),
                           goes_on ? "the job goes on without a node that is down" : waiting));
}

// A node that was started again finds its place taken by its former self. It waits until that is settled.
bool Coordinator::hold_back(AgentId agent, const Member& newcomer) {
  const auto is_member = [](const auto& entry) { return !entry.second.replaced_in; };
  if (phase_ == Phase::kFinished || std::ranges::none_of(silent_.all(), is_member) || !roster_.objection(newcomer)) {
    return false;
  }
  held_back_.try_emplace(agent, newcomer, effects_.now());
  return true;
}

// A newcomer shows that its host reaches us. So an earlier agent there would have resumed by now, if it lived.
bool Coordinator::has_been_succeeded(const Silence& silence) const {
  return !silence.replaced_in && std::ranges::any_of(held_back_, [&](const auto& entry) {
    const auto& [newcomer, since] = entry.second;
    return newcomer.address == silence.member.address && newcomer.hello.index == silence.member.hello.index &&
           effects_.now() - since >= kReplaceAfter;
  });
}

void Coordinator::admit_held_back() {
  for (const auto& [agent, held] : std::map(held_back_)) {
    if (phase_ == Phase::kFinished || hold_back(agent, held.first)) continue;
    held_back_.erase(agent);
    on_hello(agent, held.first);
  }
}

}  // namespace dlrun
