#include "supervise/coordinator/coordinator.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/master.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstWaitingNotice = 5s;

// A deadline that is met this late shows that the coordinator itself was stopped or starved.
constexpr Duration kStall = 1s;

// Nodes that are added together should cause only one restart.
constexpr Duration kWaitForMoreNewcomers = 2s;
constexpr Duration kWaitForMoreLosses = 1s;

// Whether the ranks had a handler, to go on from "stopped by SIGTERM".
std::string describe_answer_to_signal(const Attempt& attempt, int exit_code) {
  if (const int died = attempt.ranks_ended_with(exit_code); died > 0) {
    return fmt::format("; {} died of it, so the work since the last checkpoint is lost", counted(died, "rank"));
  }
  const int succeeded = attempt.ranks_ended_with(0);
  return succeeded > 0 ? fmt::format("; {} caught it and exited with 0", counted(succeeded, "rank")) : "";
}

Verdict stopped_by(int signal) {
  return {128 + signal, {"stopped by " + signal_name(signal)}, {.kind = Cause::Kind::kRequested, .signal = signal}};
}

}  // namespace

Coordinator::Coordinator(CoordinatorConfig config, CoordinatorEffects& effects)
    : config_(std::move(config)),
      effects_(effects),
      roster_(config_.rules),
      silent_(roster_, effects),
      restarts_(config_.options.max_restarts, config_.progress.restarts_used),
      starts_(config_.progress.starts),
      last_failure_(config_.last_failure) {
  if (!config_.may_queue) gather();
}

void Coordinator::on_hello(AgentId agent, Member member) {
  if (hold_back(agent, member)) return;
  const std::string host = member.hello.host;
  const bool is_irreplaceable = !config_.slurm_step.empty() && member.hello.slurm_step == config_.slurm_step &&
                                phase_ == Phase::kGathering && next_attempt_ == 0 && !roster_.is_elastic();
  const auto objection = phase_ == Phase::kFinished ? "the job has ended" : roster_.admit(agent, std::move(member));
  if (objection) {
    effects_.send(agent, {.body = Finish{kExitUsage, {"refused by the coordinator: " + *objection}, /*refused=*/true}});
    effects_.disconnect(agent);
    if (is_irreplaceable) {
      finish({kExitUsage,
              {"refused a node of this step: " + *objection,
               "srun's tasks know their places, so --node-rank, --rdzv-id and the address can be left out"},
              {Cause::Kind::kCannotRun}});
    } else if (phase_ != Phase::kFinished) {
      say_once("refused a node: " + *objection);
    }
    return;
  }
  record({.kind = JobEvent::Kind::kNodeJoined, .hosts = host});
  if (roster_.max_participants() < 1) {
    finish({kExitUsage, {too_many_spares(config_.options, roster_.capacity()).what()}, {Cause::Kind::kCannotRun}});
  } else {
    note_new_member();
  }
}

void Coordinator::note_new_member() {
  if (phase_ == Phase::kGathering) {
    if (!wake_at_) gather();
    start_if_gathered();
  } else if (attempt_) {
    silent_.update_rules(attempt_->plan(), attempt_->number());
    const bool has_room = std::ssize(attempt_->plan().participants()) < roster_.max_participants();
    if (has_room && !start_at_) start_at_ = effects_.now() + kWaitForMoreNewcomers;
  }
}

void Coordinator::on_message(AgentId agent, const Message& message) {
  if (phase_ == Phase::kFinished || !has_member(agent)) return;
  if (const auto* idle = std::get_if<Idle>(&message.body); idle != nullptr && !idle->lost_output.empty()) {
    lost_output_ = printable(idle->lost_output);
  }
  if (const auto* notice = std::get_if<Notice>(&message.body)) {
    say_once(printable(notice->text), roster_.members().at(agent).hello.host);
  } else if (const auto* stop = std::get_if<Stop>(&message.body)) {
    on_stop(agent, *stop);
  } else if (const auto* relay = std::get_if<Relay>(&message.body)) {
    if (relay->signal == SIGTSTP || relay->signal == SIGCONT) {
      on_job_control(relay->signal);
    } else {
      effects_.signalled(relay->signal, /*may_be_slurms=*/true);
    }
  } else if (const auto* rule = std::get_if<SilenceRule>(&message.body)) {
    silent_.on_rule_confirmed(agent, *rule);
  } else if (const auto* testimony = std::get_if<Testimony>(&message.body)) {
    silent_.on_testimony(agent, *testimony);
    if (review_at_ && !testimony->was_heard) review_at_ = effects_.now();
  } else if (const auto* evidence = std::get_if<Evidence>(&message.body);
             evidence != nullptr && evidence->question < 0) {
    effects_.inspected(*evidence);
  } else if (attempt_ && message.attempt == attempt_->number()) {
    attempt_->on_message(agent, message.body);
    go_on_if_attempt_ended();
  }
}

// A node may leave a job that has not begun, or that can do without it, as a pre-empted machine does.
void Coordinator::on_stop(AgentId agent, const Stop& stop) {
  const bool can_spare_it = roster_.is_elastic() && !config_.started_together;  // srun and mpirun signal every node.
  if (config_.started_the_agents || (phase_ != Phase::kGathering && !can_spare_it)) {
    request_stop(std::clamp(stop.signal, 1, SIGRTMAX), stop.is_slurms);
    return;
  }
  if (attempt_ && attempt_->plan().participant_of(agent) != nullptr) attempt_->stop_to_resize();
  leaving_.emplace(agent, stop.signal);
  go_on_if_attempt_ended();
  dismiss_leavers();
}

void Coordinator::on_lost(AgentId agent, const std::string& reason) {
  held_back_.erase(agent);
  silent_.remove(agent);
  if (phase_ != Phase::kFinished && has_member(agent)) lose(agent, reason);
}

void Coordinator::lose(AgentId agent, const std::string& reason, bool is_at_fault) {
  const Member member = roster_.members().at(agent);
  const std::string text = fmt::format("lost {}: its agent {}", member.name(), reason);
  has_lost_a_node_ = true;
  remove(agent);
  if (attempt_ && attempt_->depends_on(agent)) {
    attempt_->on_lost(agent, is_at_fault ? std::optional(text) : std::nullopt);
    go_on_if_attempt_ended();
  } else if (phase_ == Phase::kGathering && !can_gather()) {
    finish_after_further_losses({kExitFailure, {text}, {Cause::Kind::kNodeLost, member.hello.host}});
  } else {
    if (!requested_ && is_at_fault) effects_.say(text);
    if (phase_ == Phase::kGathering) start_if_gathered();
    if (attempt_) silent_.renew_witnesses(attempt_->plan(), attempt_->number());
  }
}

void Coordinator::on_starter_ended(std::optional<int> index, const std::string& how) {
  if (requested_ && !index) stop_is_over_at_ = effects_.now();
  // Otherwise a starter's exit matters only until its agent has joined. From then on the agent's connection tells.
  if (phase_ != Phase::kGathering || next_attempt_ > 0 || (index && roster_.has_index(*index))) return;
  if (index && !given_up_.insert(*index).second) return;
  const std::string host = index && *index < std::ssize(config_.rules.hosts) ? config_.rules.hosts[*index] : "";
  const std::string text = fmt::format("could not start {}: {}", host.empty() ? "the nodes" : "dlrun on " + host, how);
  if (index && can_gather()) {
    effects_.say(text);
    start_if_gathered();
  } else {
    finish({kExitFailure, {text}, {Cause::Kind::kNodeLost, host}});
  }
}

void Coordinator::request_stop(int signal, bool is_slurms) {
  if (phase_ == Phase::kFinished) return;
  effects_.signalled(signal, is_slurms);
  stop_job({signal, true, is_slurms && !config_.grace_was_given}, signal);
}

void Coordinator::let_ranks_save(int signal, bool they_have_it) {
  if (phase_ != Phase::kFinished) stop_job({they_have_it ? 0 : signal, true, true}, signal);
}

void Coordinator::stop_job(Stop order, int signal_to_name) {
  if (phase_ == Phase::kAwaitingLosses) {
    if (!requested_) requested_ = last_failure_ = stopped_by(signal_to_name);
    return;
  }
  if (!attempt_) {
    finish(stopped_by(signal_to_name));
    return;
  }
  // A failure that came first stays the cause.
  const bool is_cause = attempt_->stop(order) || attempt_->verdict().exit_code == 0;
  if (order.signal == SIGKILL) stop_is_over_at_ = effects_.now();
  if (!requested_ && !order.is_slurms && !stop_is_over_at_) stop_is_over_at_ = effects_.now() + config_.options.grace;
  if (!requested_) requested_ = is_cause ? stopped_by(signal_to_name) : Verdict();
  go_on_if_attempt_ended();
}

void Coordinator::relay(int signal) {
  if (attempt_) broadcast(Relay{signal});
}

JobEvidence Coordinator::describe_run() const {
  JobEvidence run{config_.run_name, config_.run_id};
  if (!attempt_) return run;
  run.world_size = attempt_->plan().job().world_size;
  for (const auto& [agent, host] : attempt_->running_agents()) run.silent_hosts.push_back(host);
  run.ranks = attempt_->ended_ranks();
  return run;
}

void Coordinator::inspect(const AskEvidence& question) {
  if (!attempt_) return;
  for (const auto& [agent, host] : attempt_->running_agents()) effects_.send(agent, {attempt_->number(), question});
}

void Coordinator::note_awake() {
  if (attempt_) attempt_->allow_more_time();
}

std::optional<Clock::time_point> Coordinator::deadline() const {
  return earliest({wake_at_, start_at_, review_at_, attempt_ ? attempt_->deadline() : std::nullopt});
}

void Coordinator::on_deadline() {
  const auto take_if_due = [this](std::optional<Clock::time_point>& time) {
    return time && *time <= effects_.now() && std::exchange(time, std::nullopt);
  };
  if (const auto due = deadline(); due && effects_.now() - *due > kStall) {
    // Answers and newcomers may be waiting unread, so nobody is late yet.
    gathering_since_ += effects_.now() - *due;
    silent_.excuse(effects_.now() - *due);
    note_awake();
  }
  if (take_if_due(review_at_)) review_silences();
  if (attempt_) {
    if (take_if_due(start_at_)) grow();
    attempt_->on_deadline();
    go_on_if_attempt_ended();
  } else if (take_if_due(start_at_)) {
    if (can_start()) start_attempt();
  } else if (take_if_due(wake_at_)) {
    if (phase_ == Phase::kPausing) {
      regather();
    } else if (phase_ == Phase::kAwaitingLosses) {
      lose_all_if_silent();
      finish(last_failure_);
    } else {
      report_waiting();
    }
  }
}

void Coordinator::gather() {
  phase_ = Phase::kGathering;
  gathering_since_ = effects_.now();
  wake_at_ = gathering_since_ + std::min(kFirstWaitingNotice, config_.join_timeout);
}

bool Coordinator::can_gather() const {
  if (has_enough_nodes()) return true;
  if (config_.started_the_agents)
    return next_attempt_ == 0 && roster_.capacity() - std::ssize(given_up_) >= roster_.min_participants();
  const bool still_listens = next_attempt_ == 0 || (!config_.ranks_take_port && !config_.started_together);
  return still_listens && std::ssize(roster_.members()) < std::max(roster_.capacity(), 1);
}

void Coordinator::start_if_gathered() {
  if (!can_start()) {
    start_at_.reset();
  } else if (next_attempt_ > 0 || std::ssize(roster_.members()) + std::ssize(given_up_) >= roster_.capacity()) {
    start_attempt();
  } else if (!start_at_) {
    start_at_ = effects_.now() + config_.last_call;
  }
}

void Coordinator::report_waiting() {
  const auto waited = effects_.now() - gathering_since_;
  if (waited < config_.join_timeout) {
    if (!has_enough_nodes() || can_start()) tell_everyone("waiting for " + roster_.describe_missing());
    const auto pause = std::min<Clock::duration>(2 * waited, 120s);
    wake_at_ = gathering_since_ + std::min<Clock::duration>(waited + pause, config_.join_timeout);
  } else if (can_start()) {
    start_attempt();
  } else {
    Verdict verdict =
        last_failure_.exit_code != 0 ? last_failure_ : Verdict{kExitTimeout, {}, {Cause::Kind::kNodeLost}};
    if (config_.options.requeues > 0) record_missing_nodes();
    verdict.report.push_back(fmt::format("gave up after {} waiting for {}", format_duration(config_.join_timeout),
                                         roster_.describe_missing()));
    finish(std::move(verdict));
  }
}

// So that the next allocation does without them.
void Coordinator::record_missing_nodes() {
  for (int index = 0; index < std::ssize(config_.rules.hosts) && has_members(); ++index) {
    if (roster_.has_index(index) || given_up_.contains(index)) continue;
    record({.kind = JobEvent::Kind::kNodeLost, .hosts = config_.rules.hosts[index]});
  }
}

void Coordinator::start_attempt() {
  phase_ = Phase::kAttempting;
  wake_at_.reset();
  start_at_.reset();
  if (config_.ranks_take_port) effects_.stop_listening();
  try {
    if (next_attempt_ > 0 || starts_ > 0) let_master_follow_rank_0();
    AttemptPlan plan(config_, roster_, effects_);
    master_host_ = plan.participants()[0].member.hello.host;
    last_participants_.clear();
    for (const Participant& participant : plan.participants()) last_participants_.insert(participant.agent);
    if (plan.notice()) say_once(*plan.notice());
    silent_.send_rules(plan, next_attempt_);
    const Duration timeout = std::max<Duration>(config_.join_timeout, 10min);
    attempt_.emplace(next_attempt_++, Progress{starts_, restarts_.used()}, std::move(plan), timeout, effects_);
  } catch (const Error& error) {
    finish({error.exit_code(), {error.what()}, {Cause::Kind::kCannotRun}});
  }
}

// A master address that the user fixed belongs to the host that had rank 0. Drop it once rank 0 has moved.
void Coordinator::let_master_follow_rank_0() {
  const std::string host = roster_.assign().nodes.at(0).host;
  if (host == master_host_) return;
  const auto fixed_for = [&](const std::string& name) {
    return user_master(config_.options, config_.user_environment, name, false).address;
  };
  for (auto address = fixed_for(host); address && address == fixed_for("another"); address = fixed_for(host)) {
    say_once(fmt::format("rank 0 is on {} now, so the master is no longer {}", host, *address));
    if (config_.user_environment.erase("MASTER_ADDR") == 0) config_.options.master_addr.clear();
  }
}

void Coordinator::grow() {
  const int participants = std::min(roster_.available_members(), roster_.max_participants());
  if (participants <= std::ssize(attempt_->plan().participants())) return;
  if (attempt_->is_training()) {
    effects_.say(fmt::format("growing to {}", counted(participants, "node")));
    attempt_->stop_to_resize();
  } else if (!attempt_->started_at()) {
    start_at_ = effects_.now() + kWaitForMoreNewcomers;
  }
}

void Coordinator::go_on_if_attempt_ended() {
  if (!attempt_ || !attempt_->is_over()) return;
  const Attempt ended = *std::move(attempt_);
  attempt_.reset();
  start_at_.reset();
  had_killed_rank_ = ended.ranks_ended_with(128 + SIGKILL) > 0;
  Verdict verdict = requested_ && requested_->exit_code != 0 ? *requested_ : ended.verdict();
  if (config_.options.requeues > 0 && verdict.cause.kind == Cause::Kind::kRequested) {
    verdict.report.at(0) += describe_answer_to_signal(ended, verdict.exit_code);
  }
  for (const AgentId agent : ended.unresponsive()) {
    effects_.disconnect(agent);
    silent_.remove(agent);
    has_lost_a_node_ = true;
    remove(agent);
  }
  if (ended.started_at()) {
    ++starts_;
    record({.kind = JobEvent::Kind::kAttemptEnded, .verdict = verdict});
  }
  for (const auto& [agent, problem] : ended.unfit()) mark_unfit(agent, problem);
  if (requested_ || ended.has_completed() || verdict.cause.kind == Cause::Kind::kCannotRun) {
    finish_after_further_losses(std::move(verdict));
    return;
  }
  dismiss_leavers();
  restart_after(std::move(verdict), effects_.now() - ended.started_at().value_or(effects_.now()));
}

// Decides whether the job restarts after an attempt. A change of nodes that the user has provided for, with spares or
// an elastic size, is not counted against max-restarts.
void Coordinator::restart_after(Verdict verdict, Clock::duration ran_for) {
  const Cause::Kind cause = verdict.cause.kind;
  const bool is_programs_fault = cause == Cause::Kind::kRankFailed || cause == Cause::Kind::kHang;
  const bool is_free = !is_programs_fault && (has_enough_nodes() || roster_.is_elastic());
  const int limit = config_.options.max_restarts;
  std::optional<Duration> pause;
  if (can_gather() && may_restart_) pause = is_free ? 0ms : restarts_.take(ran_for);
  if (!pause) {
    if (verdict.exit_code == 0) verdict = {kExitFailure, {}, {Cause::Kind::kNodeLost}};
    if (!can_gather() && (limit > 0 || roster_.max_participants() < roster_.capacity() || roster_.is_elastic())) {
      verdict.report.push_back(fmt::format("cannot restart: the job needs {}, and has {}",
                                           counted(roster_.min_participants(), "node"), roster_.fit_members()));
    } else if (limit > 0) {
      verdict.report.push_back(fmt::format("gave up after {}", counted(limit, "restart")));
    }
    finish_after_further_losses(std::move(verdict));
    return;
  }
  for (const auto& line : verdict.report) tell_everyone(line);
  const int participants = std::min(roster_.fit_members(), roster_.max_participants());
  tell_everyone(fmt::format(
      "restarting{}{}{}", has_enough_nodes() ? " on " + counted(participants, "node") : " once there are enough nodes",
      *pause > 0ms ? " in " + format_duration(*pause) : "",
      is_free ? "" : fmt::format(" (restart {} of {})", restarts_.used(), limit)));
  last_failure_ = std::move(verdict);
  phase_ = Phase::kPausing;
  wake_at_ = effects_.now() + *pause;
}

// Slurm cancels a step by killing its ranks and agents one after the other. The first deaths must not get the job
// requeued, as a failure or the end of a save would. So wait a moment, to see whether every node goes.
void Coordinator::finish_after_further_losses(Verdict verdict) {
  if (config_.options.requeues == 0 || verdict.exit_code == 0 || !(has_lost_a_node_ || had_killed_rank_)) {
    finish(std::move(verdict));
    return;
  }
  last_failure_ = std::move(verdict);
  phase_ = Phase::kAwaitingLosses;
  start_at_.reset();
  wake_at_ = effects_.now() + kWaitForMoreLosses;
}

void Coordinator::regather() {
  if (!can_gather()) {
    restart_after(last_failure_, {});
    return;
  }
  gather();
  start_if_gathered();
}

void Coordinator::mark_unfit(AgentId agent, const std::string& problem) {
  if (!has_member(agent)) return;
  const Member member = roster_.members().at(agent);
  roster_.mark_unfit(agent);
  record({.kind = JobEvent::Kind::kNodeUnfit, .hosts = member.hello.host, .problem = problem});
  // If other nodes may still join, send this one away to make room. The coordinator's own node must stay.
  if (!roster_.is_elastic() || config_.started_the_agents || config_.started_together || member.address.empty()) return;
  send_away(agent, {kExitFailure, {fmt::format("{} is unfit: {}", member.name(), problem)}});
  roster_.remove(agent);
}

void Coordinator::dismiss_leavers() {
  if (attempt_ || phase_ == Phase::kFinished) return;
  for (const auto& [agent, signal] : std::exchange(leaving_, {})) {
    if (!has_member(agent)) continue;
    const Verdict verdict = stopped_by(std::clamp(signal, 1, SIGRTMAX));
    effects_.say(fmt::format("{} has left, {}", roster_.members().at(agent).name(), verdict.report[0]));
    send_away(agent, {verdict.exit_code, verdict.report});
    remove(agent);
  }
}

// A silent agent is refused if it dials again, so nothing has to wait for it.
void Coordinator::send_away(AgentId agent, Finish finish) {
  if (silent_.remove(agent)) {
    effects_.disconnect(agent);
  } else {
    effects_.send(agent, {.body = std::move(finish)});
  }
}

void Coordinator::remove(AgentId agent) {
  if (!has_member(agent)) return;
  const Hello& hello = roster_.members().at(agent).hello;
  record({.kind = JobEvent::Kind::kNodeLost, .hosts = hello.host});
  if (config_.started_the_agents) given_up_.insert(hello.index);
  roster_.remove(agent);
}

void Coordinator::finish(Verdict verdict) {
  phase_ = Phase::kFinished;
  wake_at_.reset();
  start_at_.reset();
  review_at_.reset();
  // A silent node that had ranks at the end is worth waiting for, since it should exit with the job's code.
  for (const auto& [agent, silence] : silent_.all()) {
    has_lost_a_node_ = true;
    if (!last_participants_.contains(agent) || silence.replaced_in) effects_.disconnect(agent);
  }
  for (const auto& [agent, held] : std::exchange(held_back_, {})) on_hello(agent, held.first);
  if (!lost_output_.empty()) verdict.report.push_back(lost_output_);
  if (!lost_output_.empty() && verdict.exit_code == 0) verdict.exit_code = kExitFailure;
  record({.kind = JobEvent::Kind::kJobEnded, .verdict = verdict});
  // A node that is quick to start its next run must wait for that run's coordinator, not be refused by this one.
  if (!config_.started_the_agents && next_attempt_ > 0) effects_.stop_listening();
  broadcast(Finish{verdict.exit_code, verdict.report});
  effects_.finish(verdict);
}

void Coordinator::say_once(const std::string& text, const std::string& host) {
  if (const auto notice = notices_.pass(text, host)) effects_.say(*notice);
}

void Coordinator::tell_everyone(const std::string& text) {
  effects_.say(text);
  if (!config_.started_the_agents) broadcast(Notice{text});
}

void Coordinator::broadcast(const Body& body) {
  for (const auto& [agent, member] : roster_.members()) effects_.send(agent, {next_attempt_ - 1, body});
}

void Coordinator::record(JobEvent event) {
  event.progress = {starts_, restarts_.used()};
  effects_.record(event);
}

}  // namespace dlrun
