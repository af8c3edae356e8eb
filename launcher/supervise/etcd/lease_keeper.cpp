#include "supervise/etcd/lease_keeper.hpp"

#include <sys/mman.h>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

std::shared_ptr<LeaseDeadline> make_shared_deadline() {
  void* memory = ::mmap(nullptr, sizeof(LeaseDeadline), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw system_failure("share memory with the agent");
  return {new (memory) LeaseDeadline(),
          [](LeaseDeadline* lease_deadline) { ::munmap(lease_deadline, sizeof(LeaseDeadline)); }};
}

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

LeaseKeeper::LeaseKeeper(const JobKeys& job, ElectionResult elected, bool is_elastic)
    : job_(job), elected_(std::move(elected)), is_elastic_(is_elastic), lease_deadline_(make_shared_deadline()) {
  set_lease_end(elected_.lease_end);
}

void LeaseKeeper::begin() {
  thread_ = std::thread([this] { renew_until_stopped(); });
}

void LeaseKeeper::note(const JobEvent& event) {
  // What a coordinator makes of its own isolation is not the job's history.
  if (event.kind == JobEvent::Kind::kNodeLost && !etcd_answers_) step_down_at_ = Clock::now();
  if (lease_is_in_doubt()) return;
  {
    const std::scoped_lock lock(mutex_);
    apply(event, elected_.state);
    has_unsaved_ = true;
  }
  if (event.kind == JobEvent::Kind::kJobEnded) {
    // Before any node hears of it and leaves. No rank runs now, so the event loop can wait.
    stop_thread();
    save();
  } else if (event.kind == JobEvent::Kind::kAttemptStarted) {
    save();  // Likewise before any rank starts.
  } else if (event.kind != JobEvent::Kind::kNodeJoined) {
    wake_.notify_one();
  }
}

bool LeaseKeeper::note_stop(int signal) {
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
  stop_thread();
  if (!elected_.is_ours) return;
  while (!save()) {
    if (lease_is_in_doubt()) {
      if (state().verdict) say(fmt::format("could not tell {} that the job has ended", job_.etcd().name()));
      return;
    }
    std::this_thread::sleep_for(poll_interval(elected_.leader.lease_time));
  }
  try {
    if (!state().ranks_may_run) job_.etcd().revoke(elected_.leader_entry.lease);
  } catch (const Error&) {
    return;  // The lease runs out by itself.
  }
}

void LeaseKeeper::end(const std::string& host) {
  if (stop_signal_ != 0) {
    resign();
    throw Error(128 + stop_signal_, fmt::format("stopped by {}{}", signal_name(stop_signal_),
                                                is_handing_over_ ? "; the other nodes may go on" : ""));
  }
  stop_thread();
  if (elected_.is_ours) {
    say(fmt::format("{} could not renew its lease with {}; it stopped its ranks, and steps down as coordinator", host,
                    job_.etcd().name()));
  } else if (lease_deadline_->has_joined && !lease_deadline_->lost_coordinator) {
    say(fmt::format("{} stopped its ranks, since {} does not confirm the coordinator's lease", host,
                    job_.etcd().name()));
  }
}

void LeaseKeeper::stop_thread() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void LeaseKeeper::renew_until_stopped() {
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    lock.unlock();
    confirm_lease();
    save();
    lock.lock();
    if (!is_stopping_) wake_.wait_for(lock, poll_interval(elected_.leader.lease_time));
  }
}

void LeaseKeeper::confirm_lease() {
  const Etcd& etcd = job_.etcd();
  const Etcd::Lease lease = elected_.leader_entry.lease;
  if (elected_.is_ours && lease_is_in_doubt()) return;  // Events have been dropped, so there is no way back.
  const auto asked = Clock::now();
  try {
    const Duration left = elected_.is_ours ? etcd.renew(lease) : etcd.time_left(lease);
    if (!elected_.is_ours || !lease_is_in_doubt()) set_lease_end(asked + left);
    etcd_answers_ = true;
  } catch (const std::exception&) {
    etcd_answers_ = false;  // The deadlines stand.
  }
}

void LeaseKeeper::set_lease_end(Clock::time_point end) {
  step_down_at_ = end - elected_.leader.lease_time / 2;
  lease_deadline_->ranks_may_run_until = end - elected_.leader.lease_time / 10;
}

bool LeaseKeeper::save() {
  const std::scoped_lock turn(saving_);
  std::unique_lock lock(mutex_);
  if (!std::exchange(has_unsaved_, false)) return true;
  const JobState copy = state();
  lock.unlock();
  try {
    if (job_.save(elected_.leader_entry, copy)) return true;
    set_lease_end(Clock::now());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next round tries again.
  }
  lock.lock();
  has_unsaved_ = true;
  return false;
}

}  // namespace dlrun
