#include "supervise/etcd/election.hpp"

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// After losing a leader that still has its lease, a node pauses, so that it does not spin on one that has just died.
constexpr Duration kRejoinAfter = 4s;

}  // namespace

void Election::campaign(Candidate candidate) {
  candidate_ = std::move(candidate);
  began_ = effects_.now();
  // A survivor can do nothing until the last leader's lease has run out.
  timeout_ = launch_.join_timeout + (last_ ? last_->leader.lease_time : 0s);
  next_notice_ = 5s;
  no_leader_since_.reset();
  etcd_was_away_ = false;
  outcome_.reset();
  deadline_ = began_;
}

void Election::on_deadline() {
  deadline_.reset();
  try {
    outcome_ = try_once();
  } catch (const EtcdUnavailable& error) {
    awaited_ = error.what();
    etcd_was_away_ = true;
    no_leader_since_.reset();
  }
  if (outcome_) return;
  const auto waited = effects_.now() - began_;
  if (waited >= timeout_ && !no_leader_since_) {
    throw Error(kExitTimeout, fmt::format("{} gave up after {} waiting for {}; check etcd and --rdzv-endpoint",
                                          candidate_.host, format_duration(timeout_), awaited_));
  }
  if (waited >= next_notice_) {
    next_notice_ *= 3;
    effects_.say(fmt::format("{} is waiting for {}", candidate_.host, awaited_));
  }
  deadline_ = effects_.now() + poll_interval(launch_.lease_time);
}

void Election::on_lease_ended(const LeaseKeeper& lease_keeper) {
  last_ = lease_keeper.elected();
  was_leader_ = last_->is_ours;
  if (last_->is_ours || lease_keeper.lease_deadline().has_joined) run_name_ = last_->state.run_name;
  last_ended_ = effects_.now();
}

std::optional<Election::Outcome> Election::try_once() {
  if (last_ && last_->is_ours) {
    // This write succeeds only if our lease still stands. Then the trouble was an outage of etcd and not the loss of
    // a node, so the next leader does not count a restart.
    last_->state.ranks_may_run = false;
    job_.save(last_->leader_entry, last_->state);
    last_->is_ours = false;
    last_ended_ = Clock::time_point::max();  // Never follow that lease: its coordinator was ours, and is gone.
  }
  const JobKeys::Snapshot seen = job_.read();
  const std::optional<JobState>& state = seen.state;
  const bool is_survivor = !run_name_.empty();
  if (is_survivor && (!state || state->run_name != run_name_)) {
    throw failure("{} no longer holds the run {}, which has ended or was replaced while {} was away; start dlrun again",
                  job_.etcd().name(), run_name_, candidate_.host);
  }
  if (is_survivor && state->verdict) return *state->verdict;
  if (seen.leader) return follow(seen);
  if (is_survivor) return take_over(seen);

  if (state && !state->verdict) {
    awaited_ = "a node of the last run with this id to take over, if one is left";
    if (!has_had_no_leader_for(launch_.lease_time / 2)) return std::nullopt;
  } else if (state && !state->may_run_again && !state->hosts.contains(candidate_.host)) {
    // This host was not in the run that ended, so it may only be late for it. It must not run the job again alone.
    awaited_ = "a new run, since the last one with this id has ended";
    if (!has_had_no_leader_for(launch_.last_call)) return std::nullopt;
    Verdict verdict = *state->verdict;
    verdict.report.push_back(fmt::format("the job {} ended before {} came; to run it again, give a new --rdzv-id",
                                         quote(launch_.query.rdzv_id), candidate_.host));
    return verdict;
  }
  return claim(seen, {.run_name = candidate_.new_run_name});
}

std::optional<Election::Outcome> Election::follow(const JobKeys::Snapshot& seen) {
  no_leader_since_.reset();
  awaited_ = "the last coordinator's lease to run out";
  const auto asked = effects_.now();
  const bool is_same = last_ && last_->leader_entry.lease == seen.leader_entry.lease;
  if (!seen.state || seen.state->verdict || (is_same && asked - kRejoinAfter < last_ended_)) return std::nullopt;
  const Duration left = job_.etcd().time_left(seen.leader_entry.lease);
  if (left <= seen.leader->lease_time / 2) return std::nullopt;
  return ElectionResult{false, *seen.leader, seen.leader_entry, asked + left, *seen.state};
}

std::optional<Election::Outcome> Election::claim(const JobKeys::Snapshot& seen, JobState state) {
  awaited_ = "the election of a coordinator";
  state.coordinator_host = candidate_.host;
  const Leader leader{candidate_.contact, launch_.lease_time};
  const auto asked = effects_.now();
  const auto entry = job_.claim(seen, leader, state);
  if (!entry) return follow(job_.read());
  return ElectionResult{true, leader, *entry, asked + leader.lease_time, std::move(state)};
}

// Losing the leader uses up a restart in the same cases as losing any other node.
std::optional<Election::Outcome> Election::take_over(const JobKeys::Snapshot& seen) {
  JobState before = *seen.state;
  // Our own lease has run out during an outage of etcd, and no node is lost.
  if (was_leader_ && before.coordinator_host == candidate_.host) before.ranks_may_run = false;
  const Options& options = launch_.options();
  const bool has_spare = std::ssize(before.hosts) > nodes_.min - options.spares;
  const bool is_free = !before.ranks_may_run || nodes_.min < nodes_.max || has_spare;
  const std::string lost_host = printable(before.coordinator_host);
  if (!is_free && etcd_was_away_) {
    awaited_ = fmt::format("{} to come back as coordinator", lost_host);
    if (!has_had_no_leader_for(launch_.lease_time / 4)) return std::nullopt;
  }
  const std::string lost_text = fmt::format("lost {}, which had the coordinator", lost_host);
  JobState state{.run_name = run_name_, .progress = before.progress};
  if (!is_free && state.progress.restarts_used >= options.max_restarts) {
    state.hosts = before.hosts;
    state.verdict = {kExitFailure,
                     {fmt::format("{}, and no restart is left ({}={})", lost_text, options.flag("max-restarts"),
                                  options.max_restarts)},
                     {Cause::Kind::kNodeLost, lost_host}};
  } else if (!is_free) {
    ++state.progress.restarts_used;
  }
  std::optional<Outcome> outcome = claim(seen, state);
  auto* elected = outcome ? std::get_if<ElectionResult>(&*outcome) : nullptr;
  if (elected == nullptr || !elected->is_ours) return outcome;
  const Verdict loss{kExitFailure, {lost_text}, {Cause::Kind::kNodeLost, lost_host}};
  const Verdict outage{kExitFailure, {fmt::format("{} stepped down as coordinator", lost_host)}, loss.cause};
  effects_.record(run_name_, {.kind = JobEvent::Kind::kAttemptEnded,
                              .verdict = before.ranks_may_run ? loss : outage,
                              .progress = before.progress});
  if (state.verdict) {
    effects_.record(run_name_,
                    {.kind = JobEvent::Kind::kJobEnded, .verdict = *state.verdict, .progress = state.progress});
    job_.save(elected->leader_entry, state);
    job_.etcd().revoke(elected->leader_entry.lease);
    return *state.verdict;
  }
  if (before.ranks_may_run) {
    elected->last_failure = loss;
    effects_.say(lost_text);
  }
  effects_.say(fmt::format(
      "{} takes over as coordinator from {}{}", candidate_.host, lost_host,
      is_free ? "" : fmt::format(" (restart {} of {})", state.progress.restarts_used, options.max_restarts)));
  return outcome;
}

bool Election::has_had_no_leader_for(Duration time) {
  if (!no_leader_since_) no_leader_since_ = effects_.now();
  return effects_.now() - *no_leader_since_ >= time;
}

}  // namespace dlrun
