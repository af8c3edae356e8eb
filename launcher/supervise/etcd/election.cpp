#include "supervise/etcd/election.hpp"

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/output/job_record.hpp"
#include "supervise/protocol/connection.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// A coordinator would refuse a node whose last connection it still takes to be alive.
constexpr Duration kRejoinAfter = kCoordinatorSilenceLimit - kAgentSilenceLimit + 1s;

}  // namespace

std::variant<ElectionResult, Verdict> Election::campaign(const Candidate& candidate) {
  const auto began = Clock::now();
  vacant_since_.reset();
  // A survivor can do nothing until the last coordinator's lease has run out.
  const Duration timeout = launch_.join_timeout + (last_ ? last_->leader.lease_time : 0s);
  for (Duration next_notice = 5s;; std::this_thread::sleep_for(poll_interval(launch_.lease_time))) {
    try {
      if (auto outcome = try_once(candidate)) return *std::move(outcome);
    } catch (const EtcdUnavailable& error) {
      awaited_ = error.what();
      vacant_since_.reset();
    }
    const auto waited = Clock::now() - began;
    if (waited >= timeout && !vacant_since_) {
      throw Error(kExitTimeout, fmt::format("{} gave up after {} waiting for {}; check etcd and --rdzv-endpoint",
                                            candidate.host, format_duration(timeout), awaited_));
    }
    if (waited >= next_notice) {
      next_notice *= 3;
      say(fmt::format("{} is waiting for {}", candidate.host, awaited_));
    }
  }
}

void Election::remember(const LeaseKeeper& lease_keeper) {
  last_ = lease_keeper.elected();
  if (last_->is_ours || lease_keeper.lease_deadline().has_joined) run_name_ = last_->state.run_name;
  last_ended_ = Clock::now();
}

Election::Outcome Election::try_once(const Candidate& candidate) {
  if (last_ && last_->is_ours) {
    // If the office is still ours, it was etcd that was away, and that costs no restart.
    last_->state.ranks_may_run = false;
    job_.save(last_->leader_entry, last_->state);
    last_->is_ours = false;
    last_ended_ = Clock::time_point::max();  // Nobody listens there any more.
  }
  const JobKeys::Snapshot seen = job_.read();
  const std::optional<JobState>& state = seen.state;
  const bool is_survivor = !run_name_.empty();
  if (is_survivor && (!state || state->run_name != run_name_)) {
    throw failure("{} no longer holds the run {}, which has ended or was replaced while {} was away; start dlrun again",
                  job_.etcd().name(), run_name_, candidate.host);
  }
  if (is_survivor && state->verdict) return *state->verdict;
  if (seen.leader) return follow(seen);
  if (is_survivor) return take_over(seen, candidate);

  if (state && !state->verdict) {
    awaited_ = "a node of the last run with this id to take over, if one is left";
    if (!has_been_vacant_for(launch_.lease_time / 2)) return std::nullopt;
  } else if (state && !state->may_run_again && !state->hosts.contains(candidate.host)) {
    // Only a host that saw the last run end can be meant to begin another. This one may just be late.
    awaited_ = "a new run, since the last one with this id has ended";
    if (!has_been_vacant_for(launch_.last_call)) return std::nullopt;
    Verdict verdict = *state->verdict;
    verdict.report.push_back(fmt::format("the job {} ended before {} came; to run it again, give a new --rdzv-id",
                                         quote(launch_.query.rdzv_id), candidate.host));
    return verdict;
  }
  return claim(seen, candidate, {.run_name = candidate.new_run_name});
}

Election::Outcome Election::follow(const JobKeys::Snapshot& seen) {
  vacant_since_.reset();
  awaited_ = "the last coordinator's lease to run out";
  const auto asked = Clock::now();
  const bool is_same = last_ && last_->leader_entry.lease == seen.leader_entry.lease;
  if (!seen.state || seen.state->verdict || (is_same && asked - kRejoinAfter < last_ended_)) return std::nullopt;
  const Duration left = job_.etcd().time_left(seen.leader_entry.lease);
  if (left <= seen.leader->lease_time / 2) return std::nullopt;
  return ElectionResult{false, *seen.leader, seen.leader_entry, asked + left, *seen.state};
}

Election::Outcome Election::claim(const JobKeys::Snapshot& seen, const Candidate& candidate, JobState state) {
  awaited_ = "the election of a coordinator";
  state.coordinator_host = candidate.host;
  const Leader leader{candidate.contact, launch_.lease_time};
  const auto asked = Clock::now();
  const auto entry = job_.claim(seen, leader, state);
  if (!entry) return follow(job_.read());
  return ElectionResult{true, leader, *entry, asked + leader.lease_time, std::move(state)};
}

// The coordinator's node costs what any node costs.
Election::Outcome Election::take_over(const JobKeys::Snapshot& seen, const Candidate& candidate) {
  const JobState& before = *seen.state;
  const Options& options = launch_.options();
  const bool has_spare = std::ssize(before.hosts) > nodes_.min - options.spares;
  const bool is_free = !before.ranks_may_run || nodes_.min < nodes_.max || has_spare;
  const std::string lost_host = printable(before.coordinator_host);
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
  Outcome outcome = claim(seen, candidate, state);
  auto* elected = outcome ? std::get_if<ElectionResult>(&*outcome) : nullptr;
  if (elected == nullptr || !elected->is_ours) return outcome;
  const Verdict loss{kExitFailure, {lost_text}, {Cause::Kind::kNodeLost, lost_host}};
  const Verdict outage{kExitFailure, {fmt::format("{} stepped down as coordinator", lost_host)}, loss.cause};
  record({.kind = JobEvent::Kind::kAttemptEnded,
          .verdict = before.ranks_may_run ? loss : outage,
          .progress = before.progress});
  if (state.verdict) {
    record({.kind = JobEvent::Kind::kJobEnded, .verdict = *state.verdict, .progress = state.progress});
    job_.save(elected->leader_entry, state);
    job_.etcd().revoke(elected->leader_entry.lease);
    return *state.verdict;
  }
  if (before.ranks_may_run) {
    elected->last_failure = loss;
    say(lost_text);
  }
  say(fmt::format(
      "{} takes over as coordinator from {}{}", candidate.host, lost_host,
      is_free ? "" : fmt::format(" (restart {} of {})", state.progress.restarts_used, options.max_restarts)));
  return outcome;
}

void Election::record(const JobEvent& event) const {
  const std::string logs = run_directory(launch_, run_name_);
  try {
    if (!logs.empty()) JobRecord(logs, launch_.query.rdzv_id).add(event);
  } catch (const std::exception& error) {
    say(error.what());
  }
}

bool Election::has_been_vacant_for(Duration time) {
  if (!vacant_since_) vacant_since_ = Clock::now();
  return Clock::now() - *vacant_since_ >= time;
}

}  // namespace dlrun
