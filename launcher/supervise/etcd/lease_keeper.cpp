#include "supervise/etcd/lease_keeper.hpp"

#include <sys/mman.h>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

std::shared_ptr<Tether> make_tether() {
  void* memory = ::mmap(nullptr, sizeof(Tether), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw system_failure("share memory with the agent");
  return {new (memory) Tether(), [](Tether* tether) { ::munmap(tether, sizeof(Tether)); }};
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

Term::Term(const EtcdJob& job, Mandate mandate, bool is_elastic)
    : job_(job), mandate_(std::move(mandate)), is_elastic_(is_elastic), tether_(make_tether()) {
  set_lease_end(mandate_.lease_end);
}

void Term::begin() {
  thread_ = std::thread([this] { keep_up(); });
}

void Term::note(const JobEvent& event) {
  // What a coordinator makes of its own isolation is not the job's history.
  if (event.kind == JobEvent::Kind::kNodeLost && !etcd_answers_) step_down_at_ = Clock::now();
  if (lease_is_in_doubt()) return;
  {
    const std::scoped_lock lock(mutex_);
    apply(event, mandate_.state);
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

bool Term::note_stop(int signal) {
  if (stop_signal_ == 0) {
    stop_signal_ = signal;
    is_handing_over_ = mandate_.is_ours && is_elastic_ && state().hosts.size() > 1;
  }
  return is_handing_over_;
}

bool Term::must_step_down() const {
  return mandate_.is_ours && !state().verdict && (lease_is_in_doubt() || (is_handing_over_ && !state().ranks_may_run));
}

void Term::resign() {
  stop_thread();
  if (!mandate_.is_ours) return;
  while (!save()) {
    if (lease_is_in_doubt()) {
      if (state().verdict) say(fmt::format("could not tell {} that the job has ended", job_.etcd().name()));
      return;
    }
    std::this_thread::sleep_for(poll_interval(mandate_.office.lease_time));
  }
  try {
    if (!state().ranks_may_run) job_.etcd().revoke(mandate_.office_entry.lease);
  } catch (const Error&) {
    return;  // The lease runs out by itself.
  }
}

void Term::end(const std::string& host) {
  if (stop_signal_ != 0) {
    resign();
    throw Error(128 + stop_signal_, fmt::format("stopped by {}{}", signal_name(stop_signal_),
                                                is_handing_over_ ? "; the other nodes may go on" : ""));
  }
  stop_thread();
  if (mandate_.is_ours) {
    say(fmt::format("{} could not renew its lease with {}; it stopped its ranks, and steps down as coordinator", host,
                    job_.etcd().name()));
  } else if (tether_->has_joined && !tether_->lost_coordinator) {
    say(fmt::format("{} stopped its ranks, since {} does not confirm the coordinator's lease", host,
                    job_.etcd().name()));
  }
}

void Term::stop_thread() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Term::keep_up() {
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    lock.unlock();
    confirm_lease();
    save();
    lock.lock();
    if (!is_stopping_) wake_.wait_for(lock, poll_interval(mandate_.office.lease_time));
  }
}

void Term::confirm_lease() {
  const Etcd& etcd = job_.etcd();
  const Etcd::Lease lease = mandate_.office_entry.lease;
  if (mandate_.is_ours && lease_is_in_doubt()) return;  // Events have been dropped, so there is no way back.
  const auto asked = Clock::now();
  try {
    const Duration left = mandate_.is_ours ? etcd.renew(lease) : etcd.time_left(lease);
    if (!mandate_.is_ours || !lease_is_in_doubt()) set_lease_end(asked + left);
    etcd_answers_ = true;
  } catch (const std::exception&) {
    etcd_answers_ = false;  // The deadlines stand.
  }
}

void Term::set_lease_end(Clock::time_point end) {
  step_down_at_ = end - mandate_.office.lease_time / 2;
  tether_->ranks_may_run_until = end - mandate_.office.lease_time / 10;
}

bool Term::save() {
  const std::scoped_lock turn(saving_);
  std::unique_lock lock(mutex_);
  if (!std::exchange(has_unsaved_, false)) return true;
  const JobState copy = state();
  lock.unlock();
  try {
    if (job_.save(mandate_.office_entry, copy)) return true;
    set_lease_end(Clock::now());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next round tries again.
  }
  lock.lock();
  has_unsaved_ = true;
  return false;
}

}  // namespace dlrun
