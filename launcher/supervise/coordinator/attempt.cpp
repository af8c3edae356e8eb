#include "supervise/coordinator/attempt.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/job_report.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/hostlist.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// A rank that has raised closes its sockets well before it exits, so its peers are often heard of first.
constexpr Duration kWaitForCause = 5s;

// On top of the grace: an agent's time to kill its ranks and write their output, or to say that it is still writing.
constexpr Duration kWaitForIdle = 20s;

constexpr std::size_t kExplainedChecks = 5;

}  // namespace

Attempt::Attempt(int number, Progress progress, AttemptPlan plan, Duration timeout, CoordinatorEffects& effects)
    : number_(number), progress_(progress), plan_(std::move(plan)), timeout_(timeout), effects_(effects) {
  order_all(Phase::kPreparing, [this](const Participant& participant) { return plan_.prepare_order(participant); });
}

void Attempt::order_all(Phase phase, const std::function<Body(const Participant&)>& order) {
  phase_ = phase;
  give_up_at_ = effects_.now() + timeout_;
  for (const Participant& participant : plan_.participants()) {
    awaited_.insert(participant.agent);
    effects_.send(participant.agent, {number_, order(participant)});
  }
}

void Attempt::on_message(AgentId agent, const Body& body) {
  if (!awaited_.contains(agent)) return;
  const Participant& participant = *plan_.participant_of(agent);
  const bool is_watched = phase_ == Phase::kRunning && hang_timer_;
  const auto handle = Overloaded{
      [&](const Ready& ready) { on_ready(participant, ready); },
      [&](const Checked& checked) { on_checked(participant, checked); },
      [&](const RankExit& ended) { on_rank_ended(participant, ended); },
      [&](const Joined& joined) {
        if (phase_ == Phase::kRunning) start_participants(std::clamp(joined.connections, 0, kMaxNodes));
      },
      [&](const Activity& activity) {
        if (is_watched) follow(hang_timer_->on_activity(effects_.now(), agent, activity, awaited_));
        if (phase_ == Phase::kStopping && give_up_at_)
          give_up_at_ = std::max(*give_up_at_, effects_.now() + kWaitForIdle);
      },
      [&](const Evidence& evidence) { on_evidence(agent, evidence); },
      [&](const Fault& fault) { on_fault(participant, fault); },
      [&](const Abandoned&) {
        // Either end of the link may be at fault, so the cause has no host.
        fail({kExitFailure,
              {fmt::format("the link between {} and the coordinator was down for too long, so the ranks were stopped",
                           participant.member.hello.host)},
              {Cause::Kind::kNodeLost}});
      },
      [&](const Idle&) {
        if (started_at_) awaited_.erase(agent);
        // All its ranks' exits are in, so its answer to an open question would add nothing.
        for (const int question : {Evidence::kOfFailure, Evidence::kOfEarlyExit}) on_evidence(agent, {question});
        end_if_idle();
      },
      [](const auto& /*the job's business, or not meant for a coordinator*/) {},
  };
  std::visit(handle, body);
}

void Attempt::on_ready(const Participant& participant, const Ready& ready) {
  if (phase_ != Phase::kPreparing || !plan_.note_ready(participant, ready)) return;
  awaited_.erase(participant.agent);
  if (!awaited_.empty()) return;
  const Job& job = plan_.job();
  if (job.options.check) {
    order_all(Phase::kChecking, [&](const Participant& /*any*/) { return Check{job.master.address, job.master.port}; });
  } else {
    start();
  }
}

void Attempt::on_checked(const Participant& participant, const Checked& checked) {
  if (phase_ != Phase::kChecking) return;
  awaited_.erase(participant.agent);
  if (!checked.problem.empty()) unfit_[participant.agent] = printable(checked.problem);
  if (checked.master_is_unreachable) cut_off_from_master_.insert(participant.agent);
  if (!awaited_.empty()) return;
  if (unfit_.empty()) {
    start();
    return;
  }
  suspect_the_master();
  blame_.fault(describe_unfit());
  react_to_failure();
}

// If none of several nodes reaches the master, blame the master's node rather than all of them.
void Attempt::suspect_the_master() {
  const auto is_cut_off = [this](const Participant& participant) {
    return participant.node == 0 || cut_off_from_master_.contains(participant.agent);
  };
  const Job& job = plan_.job();
  if (job.nodes.size() < 3 || !std::ranges::all_of(plan_.participants(), is_cut_off)) return;
  unfit_ = {{plan_.participants()[0].agent,
             "no other node can reach it at " + format_endpoint(job.master.address, job.master.port)}};
}

Verdict Attempt::describe_unfit() const {
  Verdict verdict{kExitFailure};
  std::vector<std::string> unnamed;
  for (const Participant& participant : plan_.participants()) {
    if (!unfit_.contains(participant.agent)) continue;
    if (verdict.report.empty()) verdict.cause = {Cause::Kind::kNodeUnfit, participant.member.hello.host};
    if (verdict.report.size() < kExplainedChecks) {
      verdict.report.push_back(
          fmt::format("{} failed its check: {}", participant.member.name(), unfit_.at(participant.agent)));
    } else {
      unnamed.push_back(participant.member.hello.host);
    }
  }
  if (!unnamed.empty()) verdict.report.push_back(name_hosts(unnamed) + " failed the check too");
  return verdict;
}

void Attempt::start() {
  const Job& job = plan_.job();
  phase_ = Phase::kRunning;
  give_up_at_.reset();
  started_at_ = effects_.now();
  blame_ = Blame(job.world_size);
  // First, so that a coordinator that takes over never gives this attempt's number out again.
  effects_.record({.kind = JobEvent::Kind::kAttemptStarted,
                   .hosts = fold_nodes(job.nodes).hosts,
                   .world_size = job.world_size,
                   .progress = {progress_.starts + 1, progress_.restarts_used}});
  if (job.end_rule) unfinished_ranks_ = plan_.ranks_that_must_finish();
  start_once_recorded();
}

void Attempt::start_once_recorded() {
  try_start_at_.reset();
  if (!effects_.may_start_ranks()) {
    try_start_at_ = effects_.now() + 10ms;
    return;
  }
  const Duration hang_timeout = plan_.job().options.hang_timeout;
  if (hang_timeout > 0ms) hang_timer_.emplace(hang_timeout, effects_.now());
  start_participants(std::nullopt);
}

void Attempt::start_participants(std::optional<int> connections_to_master) {
  std::size_t count = plan_.participants().size();
  if (const auto& rule = plan_.job().start_rule) {
    count = std::min<std::size_t>(count, rule->nodes_to_start(connections_to_master));
  }
  for (; participants_started_ < count; ++participants_started_) {
    const Participant& participant = plan_.participants()[participants_started_];
    awaited_.insert(participant.agent);
    effects_.send(participant.agent, {number_, plan_.start_order(participant, progress_.starts)});
  }
}

// If the fault is the node's own, such as a full disk or no free port, a spare or a requeue can replace it.
void Attempt::on_fault(const Participant& participant, const Fault& fault) {
  const Options& options = plan_.job().options;
  const bool is_unfit = fault.exit_code == kExitFailure && (options.spares > 0 || options.requeues > 0);
  if (is_unfit) unfit_[participant.agent] = printable(fault.text);
  blame_.fault({std::clamp(fault.exit_code, 1, 255),
                {printable(fault.text)},
                {is_unfit ? Cause::Kind::kNodeUnfit : Cause::Kind::kCannotRun, participant.member.hello.host}});
  react_to_failure();
}

void Attempt::on_rank_ended(const Participant& participant, const RankExit& ended) {
  if (!started_at_ || is_resizing_) return;
  ++exit_codes_[exit_code_of_wait_status(ended.wait_status)];
  const bool is_first_success = !blame_.first_success();
  blame_.rank_ended(ended, participant.member.hello.host);
  if (hang_timer_) hang_timer_->note_activity(effects_.now());
  if (phase_ != Phase::kRunning) return;
  if (ended.wait_status == 0 && ended.last_words.trains_alone) {
    warn(warnings_.note_alone({.rank = ended.rank, .trains_alone = true}));
  }
  if (end_by_rule(ended)) return;
  if (is_first_success && blame_.first_success()) warnings_.note_first_success(effects_.now());
  react_to_failure();
}

void Attempt::on_evidence(AgentId agent, const Evidence& evidence) {
  if (phase_ != Phase::kRunning) return;
  if (evidence.question == Evidence::kOfHang && hang_timer_) follow(hang_timer_->on_evidence(agent, evidence.node));
  if (evidence.question == Evidence::kOfEarlyExit) warn(warnings_.on_evidence(agent, evidence.node, blame_));
  if (evidence.question == Evidence::kOfLoneRanks) {
    for (const RankEvidence& rank : evidence.node.ranks) warn(warnings_.note_alone(rank));
  }
  if (evidence.question != Evidence::kOfFailure || asked_for_cause_.erase(agent) == 0) return;
  blame_.note_running(evidence.node.ranks);
  if (asked_for_cause_.empty() && blame_.is_settled()) stop({SIGTERM, false});
}

void Attempt::ask_all(const Body& question) {
  for (const AgentId agent : awaited_) effects_.send(agent, {number_, question});
}

void Attempt::warn(const std::optional<std::string>& warning) {
  if (warning) effects_.say(*warning);
}

std::map<AgentId, std::string> Attempt::running_agents() const {
  std::map<AgentId, std::string> agents;
  if (!started_at_) return agents;
  for (const AgentId agent : awaited_) agents[agent] = plan_.participant_of(agent)->member.hello.host;
  return agents;
}

// True if this was the last rank that had to finish, under the framework's own rule.
bool Attempt::end_by_rule(const RankExit& ended) {
  const Job& job = plan_.job();
  if (ended.wait_status != 0 || ended.after_stop || unfinished_ranks_.erase(ended.rank) == 0) return false;
  if (!unfinished_ranks_.empty() || (blame_.has_failure() && !job.end_rule->excuses_lost_connections)) return false;
  has_succeeded_ = true;
  if (const auto unstarted = static_cast<int>(plan_.participants().size() - participants_started_); unstarted > 0) {
    effects_.say(job.start_rule->describe_unstarted(job, unstarted));
  }
  stop({job.end_rule->stop_signal, false});
  return true;
}

bool Attempt::has_started(AgentId agent) const {
  const Participant* const participant = plan_.participant_of(agent);
  return participant != nullptr && participant < plan_.participants().data() + participants_started_;
}

bool Attempt::depends_on(AgentId agent) const {
  return plan_.participant_of(agent) != nullptr && !lost_.contains(agent) &&
         (!has_started(agent) || awaited_.contains(agent));
}

void Attempt::on_lost(AgentId agent, const std::optional<std::string>& text) {
  lost_.insert(agent);
  awaited_.erase(agent);
  on_resumed(agent);
  if (phase_ == Phase::kChecking) unfit_.clear();  // They may only have failed to reach this node.
  if (text) blame_.node_lost(plan_.participant_of(agent)->member.hello.host, *text);
  react_to_failure();
  end_if_idle();
}

void Attempt::on_silent(AgentId agent) {
  if (depends_on(agent)) silent_.insert(agent);
}

void Attempt::on_resumed(AgentId agent) {
  if (silent_.erase(agent) > 0 && silent_.empty()) allow_more_time();
}

void Attempt::fail(Verdict verdict) {
  if (!blame_.has_cause() && !is_resizing_) blame_.fault(std::move(verdict));
  react_to_failure();
}

void Attempt::allow_more_time() {
  if (hang_timer_) hang_timer_->start_over(effects_.now());
  if (!give_up_at_) return;
  Duration time = timeout_;
  if (phase_ == Phase::kRunning) time = kWaitForCause;
  if (phase_ == Phase::kStopping) time = plan_.job().options.grace + kWaitForIdle;
  give_up_at_ = std::max(*give_up_at_, effects_.now() + time);
}

void Attempt::react_to_failure() {
  if (!blame_.has_failure() || phase_ == Phase::kStopping) return;
  if (blame_.has_cause()) {
    stop({SIGTERM, false});
  } else if (!give_up_at_) {
    give_up_at_ = effects_.now() + kWaitForCause;
    warnings_.stop();
    asked_for_cause_ = awaited_;
    ask_all(AskEvidence{Evidence::kOfFailure});
  }
}

bool Attempt::stop(Stop order) {
  const bool is_first = phase_ != Phase::kStopping && phase_ != Phase::kOver;
  if (!is_first && order.signal != SIGKILL) return false;
  if (!started_at_) awaited_.clear();
  for (const AgentId agent : awaited_) effects_.send(agent, {number_, order});
  const auto give_up_at = effects_.now() + plan_.job().options.grace + kWaitForIdle;
  if (!is_first) {
    if (!give_up_at_) give_up_at_ = give_up_at;
    return false;
  }
  phase_ = Phase::kStopping;
  was_stopped_ = true;
  give_up_at_ = order.is_slurms ? std::nullopt : std::optional(give_up_at);
  try_start_at_.reset();
  warnings_.stop();
  hang_timer_.reset();
  end_if_idle();
  return true;
}

void Attempt::stop_to_resize() {
  if (!stop({SIGTERM, false})) return;
  is_resizing_ = true;
  blame_ = Blame();  // The peers of a node that leaves may have been heard of first.
}

std::optional<Clock::time_point> Attempt::deadline() const {
  if (!silent_.empty()) return phase_ == Phase::kRunning ? give_up_at_ : std::nullopt;
  return earliest(
      {try_start_at_, give_up_at_, warnings_.deadline(), hang_timer_ ? hang_timer_->deadline() : std::nullopt});
}

void Attempt::on_deadline() {
  const auto is_due = [this](const std::optional<Clock::time_point>& time) { return time && *time <= effects_.now(); };
  if (!is_due(deadline())) return;
  if (is_due(try_start_at_)) start_once_recorded();
  if (warnings_.begins_look(effects_.now(), blame_, awaited_)) ask_all(AskEvidence{Evidence::kOfEarlyExit});
  warn(warnings_.on_deadline(effects_.now(), blame_, plan_.job().options));
  if (silent_.empty() && hang_timer_ && is_due(hang_timer_->deadline()))
    follow(hang_timer_->on_deadline(effects_.now(), awaited_));
  if (!is_due(give_up_at_)) return;
  if (phase_ == Phase::kRunning) {
    stop({SIGTERM, false});
  } else {
    give_up_on_busy_agents();
  }
}

void Attempt::follow(HangTimer::Step step) {
  if (step == HangTimer::Step::kWait) return;
  if (step == HangTimer::Step::kDeclareHang) {
    JobEvidence job = blame_.evidence_with(hang_timer_->ranks());
    job.silent_hosts = hosts_of(hang_timer_->unanswered());
    blame_.fault(describe_hang(job, hang_timer_->silence(), plan_.job().options.progress.describe()));
    react_to_failure();
    return;
  }
  ask_all(step == HangTimer::Step::kAskActivity ? Body(AskActivity()) : Body(AskEvidence{Evidence::kOfHang}));
}

void Attempt::give_up_on_busy_agents() {
  unresponsive_ = std::exchange(awaited_, {});
  const auto hosts = hosts_of(unresponsive_);
  const std::string text = fmt::format("no answer from dlrun on {}", name_hosts(hosts));
  if (started_at_) effects_.say(text + "; its ranks may still be running");
  // Peers that only lost their connections are no cause, so this is the best that we have.
  if (!blame_.has_cause()) blame_.fault({kExitTimeout, {text}, {Cause::Kind::kNodeLost, hosts.at(0)}});
  phase_ = Phase::kOver;
}

void Attempt::end_if_idle() {
  if (!awaited_.empty() || (phase_ != Phase::kRunning && phase_ != Phase::kStopping)) return;
  phase_ = Phase::kOver;
  if (has_completed()) warn(warn_of_mismatch(blame_.evidence()));
}

std::vector<std::string> Attempt::hosts_of(const std::set<AgentId>& agents) const {
  std::vector<std::string> hosts;
  hosts.reserve(agents.size());
  for (const AgentId agent : agents) hosts.push_back(plan_.participant_of(agent)->member.hello.host);
  return hosts;
}

}  // namespace dlrun
