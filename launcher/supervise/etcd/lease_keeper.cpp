#include "supervise/etcd/lease_keeper.hpp"

#include <utility>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

void apply(const JobEvent& event, JobState& state) {
  using Kind = JobEvent::Kind;
  state.progress = event.progress;
  if (event.kind == Kind::kNodeJoined) {
    state.hosts.insert(event.hosts);
  } else if (event.kind == Kind::kNodeLost) {
    state.hosts.extract(event.hosts);
  } else {
    state.ranks_may_run = event.kind == Kind::kAttemptStarted;
  }
  if (event.kind != Kind::kJobEnded) return;
  state.verdict = event.verdict;
  state.may_run_again = event.progress.starts == 0 || event.verdict.cause.kind == Cause::Kind::kRequested;
}

}  // namespace

LeaseKeeper::LeaseKeeper(const JobKeys& job, ElectionResult elected, bool is_elastic, LeaseDeadline& lease_deadline,
                         LeaseKeeperEffects& effects)
    : job_(job),
      elected_(std::move(elected)),
      is_elastic_(is_elastic),
      lease_deadline_(lease_deadline),
      effects_(effects),
      deadline_(effects.now()) {
  set_lease_end(elected_.lease_end);
}

void LeaseKeeper::on_event(const JobEvent& event) {
  // If etcd is unreachable too, we are the one cut off: step down, and do not record the loss.
  if (event.kind == JobEvent::Kind::kNodeLost && !etcd_answers_) step_down_at_ = effects_.now();
  if (lease_is_in_doubt()) return;  // The doubt never ends, so no rank starts from here on.
  apply(event, elected_.state);
  has_unsaved_ = true;
  if (event.kind == JobEvent::Kind::kAttemptStarted) {
    save_start_by_ = effects_.now() + elected_.leader.lease_time / 2;
    has_said_why_ = false;
  }
  if (event.kind == JobEvent::Kind::kJobEnded) {
    phase_ = Phase::kJobEnded;
    deadline_.reset();
    save();  // Before any node hears of the end and exits. No rank runs now, so the event loop can wait.
  } else if (event.kind != JobEvent::Kind::kNodeJoined && phase_ == Phase::kRenewing) {
    deadline_ = effects_.now();
  }
}

bool LeaseKeeper::on_stop_signal(int signal) {
  if (stop_signal_ == 0) {
    stop_signal_ = signal;
    is_handing_over_ = elected_.is_ours && is_elastic_ && state().hosts.size() > 1;
  }
  return is_handing_over_;
}

bool LeaseKeeper::must_step_down() const {
  return elected_.is_ours && !state().verdict && (lease_is_in_doubt() || (is_handing_over_ && !state().ranks_may_run));
}

void LeaseKeeper::resign() {
  phase_ = Phase::kResigning;
  deadline_ = elected_.is_ours ? std::optional(effects_.now()) : std::nullopt;
}

std::optional<Error> LeaseKeeper::stop_error() const {
  if (stop_signal_ == 0) return std::nullopt;
  return Error(128 + stop_signal_, fmt::format("stopped by {}{}", signal_name(stop_signal_),
                                               is_handing_over_ ? "; the other nodes may go on" : ""));
}

void LeaseKeeper::say_why_ranks_stopped(const std::string& host) {
  if (elected_.is_ours && save_start_by_) {
    effects_.say(fmt::format("{} could not record the attempt in {}; it started no rank, and steps down as coordinator",
                             host, job_.etcd().name()));
  } else if (elected_.is_ours) {
    effects_.say(
        fmt::format("{} could not renew its lease with {}; it stopped its ranks, and steps down as coordinator", host,
                    job_.etcd().name()));
  } else if (lease_deadline_.has_joined && !lease_deadline_.lost_coordinator) {
    effects_.say(fmt::format("{} stopped its ranks, since {} does not confirm the coordinator's lease", host,
                             job_.etcd().name()));
  }
}

void LeaseKeeper::on_deadline() {
  deadline_.reset();
  if (phase_ == Phase::kResigning) {
    try_to_resign();
    return;
  }
  confirm_lease();
  save();
  // An event that came meanwhile may have set an earlier deadline, or ended the job.
  if (phase_ == Phase::kRenewing && !deadline_) deadline_ = effects_.now() + poll_interval(elected_.leader.lease_time);
}

void LeaseKeeper::confirm_lease() {
  // Once the leader has doubted its lease it has dropped events, so it must not lead again on the same lease.
  const auto has_given_up = [this] { return elected_.is_ours && lease_is_in_doubt(); };
  if (has_given_up()) return;
  const Etcd& etcd = job_.etcd();
  const Etcd::Lease lease = elected_.leader_entry.lease;
  const auto asked = effects_.now();
  try {
    Duration left{};
    effects_.call_unlocked([&] { left = elected_.is_ours ? etcd.renew(lease) : etcd.time_left(lease); });
    if (!has_given_up()) set_lease_end(asked + left);
    etcd_answers_ = true;
  } catch (const std::exception&) {
    etcd_answers_ = false;  // The lease still lasts as long as etcd last said.
  }
}

void LeaseKeeper::try_to_resign() {
  if (save()) {
    if (state().ranks_may_run) return;
    try {
      effects_.call_unlocked([this] { job_.etcd().revoke(elected_.leader_entry.lease); });
    } catch (const Error&) {
      return;  // The lease runs out by itself.
    }
  } else if (!lease_is_in_doubt()) {
    deadline_ = effects_.now() + poll_interval(elected_.leader.lease_time);
  } else if (state().verdict) {
    effects_.say(fmt::format("could not tell {} that the job has ended", job_.etcd().name()));
  }
}

void LeaseKeeper::set_lease_end(Clock::time_point end) {
  step_down_at_ = end - elected_.leader.lease_time / 2;
  lease_deadline_.ranks_may_run_until = end - elected_.leader.lease_time / 10;
}

bool LeaseKeeper::save() {
  while (is_saving_) effects_.wait_for_other_thread();  // Its older state must not overtake ours.
  if (!std::exchange(has_unsaved_, false)) return true;
  is_saving_ = true;
  const JobState copy = state();
  bool is_saved = false;
  try {
    effects_.call_unlocked([&] { is_saved = job_.save(elected_.leader_entry, copy); });
    if (!is_saved) set_lease_end(effects_.now());
  } catch (const std::exception& error) {
    say_why_start_waits(error.what());  // The next deadline tries again.
  }
  if (is_saved && copy.progress.starts == state().progress.starts && !lease_is_in_doubt()) save_start_by_.reset();
  is_saving_ = false;
  has_unsaved_ |= !is_saved;
  return is_saved;
}

void LeaseKeeper::say_why_start_waits(const std::string& problem) {
  if (!save_start_by_ || !state().ranks_may_run || std::exchange(has_said_why_, true)) return;
  effects_.say("the ranks start once etcd has recorded this attempt; waiting for " + problem);
}

}  // namespace dlrun
