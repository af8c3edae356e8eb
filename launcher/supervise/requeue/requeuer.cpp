#include "supervise/requeue/requeuer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "supervise/requeue/job_control.hpp"
#include "supervise/requeue/kept_output.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// A limit that is shortened, or a pre-emption of a job with no step, shows only when we look.
constexpr Duration kShortestLookInterval = 2s;
constexpr Duration kLongestLookInterval = 60s;

constexpr Duration kWaitForLook = 2s;

constexpr Duration kKeepOutputInterval = 1s;

// If we exited before Slurm ends the batch script, its next lines would run.
constexpr Duration kWaitForTermination = 10s;

// An exit that comes later than this after a signal is not taken for the answer to it.
constexpr Duration kAnswerToSignal = 2min;

// Slurm's commands need these numbers for their own streams, and a FileThread starts without them.
void fill_standard_streams() {
  FileDescriptor null;
  while ((null = FileDescriptor(::open("/dev/null", O_RDWR | O_CLOEXEC))) && null.get() <= STDERR_FILENO)
    null.release();
}

slurm::BatchJob ask_once(const Environment& environment) { return slurm::ask_own_job(environment); }

// These reach the ranks without stopping the run.
bool is_relayed(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

Duration time_until(slurm::WallTime time, slurm::WallTime from = std::chrono::system_clock::now()) {
  return std::chrono::floor<Duration>(time - from);
}

std::string in_seconds(Duration time) { return format_duration(std::chrono::round<std::chrono::seconds>(time)); }

}  // namespace

Requeuer::Requeuer(EventLoop& loop, RequeuePlan plan, Effects effects)
    : loop_(loop), plan_(std::move(plan)), effects_(std::move(effects)), events_(plan_.options.hang_timeout) {
  slurm_thread_.run(fill_standard_streams);
  loop_.post([this] { follow_job(); });
  if (!plan_.output_files.empty()) keep_output_regularly();
}

void Requeuer::on_event(const JobEvent& event) {
  events_.add(event, Clock::now());
  ranks_have_ended_ |= event.kind == JobEvent::Kind::kJobEnded;
}

void Requeuer::on_signal(int signal, bool may_be_slurms) {
  const auto now = std::chrono::system_clock::now();
  const bool is_echo = signals_.contains(signal) && now - signals_[signal].time < 1s;  // Each node reports it.
  signals_[signal] = {now, may_be_slurms || (is_echo && signals_[signal].may_be_slurms)};
  if (is_echo || phase_ != Phase::kWatching) return;
  keep_output();  // The batch script may be dying of the same signal.
  loop_.post([this] {
    if (phase_ != Phase::kWatching) return;
    note_warning();  // At once, before ranks that die of the signal are restarted.
    look(ask_once, [this] { follow_job(); });
  });
}

bool Requeuer::holds_back(int signal, bool is_slurms) {
  if (phase_ == Phase::kWatching || phase_ == Phase::kDone || (!is_slurms && signal != SIGTERM)) return false;
  is_terminated_ = true;
  if (phase_ == Phase::kRequeueing && next_step_) std::exchange(next_step_, nullptr)();
  return ranks_have_ended_;
}

void Requeuer::look(slurm::BatchJob (*ask)(const Environment&), Callback then) {
  struct Answer {
    std::optional<slurm::BatchJob> job;
    std::string trouble;
  };
  const auto answer = std::make_shared<Answer>();
  slurm_thread_.run(
      [answer, ask, environment = plan_.environment] {
        try {
          answer->job = ask(environment);
        } catch (const std::exception& error) {
          answer->trouble = error.what();
        }
      },
      [this, answer, then = std::move(then)] {
        if (answer->job) {
          plan_.job = *std::move(answer->job);
        } else if (!ranks_have_ended_ && !std::exchange(has_said_silence_, true)) {
          effects_.say(fmt::format("going by the last known time limit, since {}", answer->trouble));
        }
        then();
      });
}

void Requeuer::follow_job() {
  if (phase_ != Phase::kWatching || !plan_.job.is_running()) return;
  note_warning();
  const SaveSchedule& schedule = plan_.schedule;
  const Duration left = plan_.job.end() ? time_until(*plan_.job.end()) : Duration::max();
  if (left <= schedule.ask || plan_.job.is_preempted()) ask_to_save();
  // A pre-emption's grace may be shorter than the time that we would set aside.
  const Duration leave_at =
      plan_.job.is_preempted() ? std::min<Duration>(schedule.stop_waiting, 2s) : schedule.stop_waiting;
  if (left <= leave_at && !ranks_have_ended_) {
    effects_.say(fmt::format("the ranks have not ended in time; if they are still saving, give them longer with {}",
                             plan_.options.flag("save-signal") + "=@DURATION"));
    leave({128 + schedule.signal, {}, {.kind = Cause::Kind::kRequested, .signal = schedule.signal}});
    return;
  }
  Duration pause = std::clamp(schedule.ask / 4, kShortestLookInterval, kLongestLookInterval);
  for (const Duration due : {schedule.ask, leave_at}) {
    if (left > due) pause = std::min(pause, left - due);
  }
  look_timer_.after(pause, [this] { look_and_follow(); });
}

// The ranks must get their signal in time even if slurmctld is slow.
void Requeuer::look_and_follow() {
  look_timer_.after(kWaitForLook, [this] { follow_job(); });
  if (std::exchange(is_looking_, true)) return;
  look(ask_once, [this] {
    is_looking_ = false;
    follow_job();
  });
}

void Requeuer::note_warning() {
  const auto end = plan_.job.end();
  if (!why_asked_.empty() || !end) return;
  for (const auto& [signal, arrival] : signals_) {
    const auto& [time, may_be_slurms] = arrival;
    const bool is_recent = std::chrono::system_clock::now() - time < kAnswerToSignal;
    const bool is_preemption = plan_.job.is_preempted() && may_be_slurms && is_recent;
    if (!is_preemption && !plan_.schedule.is_warning(signal, time_until(*end, time), may_be_slurms)) continue;
    why_asked_ = is_preemption ? "pre-emption" : "the time limit";
    // The script may save on this signal, or ignore it. So the save signal still comes, but not at once.
    has_sent_signal_ = !is_relayed(signal) || signal == plan_.schedule.signal;
    plan_.schedule.ask = std::min(plan_.schedule.ask, time_until(*end) / 2);
    if (ranks_have_ended_) return;
    effects_.say(fmt::format("Slurm has announced the allocation's end with {}; waiting for the ranks to save",
                             signal_name(signal)));
    effects_.let_ranks_save(signal, /*they_have_it=*/true);
    return;
  }
}

void Requeuer::ask_to_save() {
  if (ranks_have_ended_ || std::exchange(has_sent_signal_, true)) return;
  const int signal = plan_.schedule.signal;
  if (!why_asked_.empty()) {
    effects_.relay(signal);
    return;
  }
  // Ranks that somebody has told to stop are not saving for another allocation.
  const auto is_stop = [](const auto& entry) { return !is_relayed(entry.first); };
  if (std::ranges::any_of(signals_, is_stop)) return;
  why_asked_ = plan_.job.is_preempted() ? "pre-emption" : "the time limit";
  effects_.say(fmt::format("{} is in {}; sending the ranks {} to save", why_asked_,
                           in_seconds(time_until(plan_.job.end().value_or(std::chrono::system_clock::now()))),
                           signal_name(signal)));
  const auto ask = [this, signal] { effects_.let_ranks_save(signal, /*they_have_it=*/false); };
  if (slurm::own_restart_count(plan_.environment) < plan_.options.requeues) {
    ask();
    return;
  }
  // Or a framework that requeues by itself would go past the limit.
  slurm_thread_.run([environment = plan_.environment] { update_job("Requeue=0", environment); }, ask);
}

void Requeuer::conclude(Verdict verdict, std::function<void(int)> done) {
  done_ = std::move(done);
  ranks_have_ended_ = true;
  if (phase_ == Phase::kDone) finish();
  if (phase_ != Phase::kWatching) return;
  phase_ = Phase::kDeciding;
  look_timer_.cancel();
  if (verdict.exit_code == 0 && why_asked_.empty() && signals_.empty()) {
    leave(verdict);  // A job that is done does not wait for slurmctld.
    return;
  }
  look(slurm::wait_for_own_job, [this, verdict = std::move(verdict)] {
    note_warning();
    leave(verdict);
  });
}

AllocationEnd Requeuer::describe_end(Verdict verdict) const {
  const int restarts = slurm::own_restart_count(plan_.environment);
  AllocationEnd end{.verdict = std::move(verdict),
                    .why_asked = why_asked_,
                    .had_nodes = events_.has_had_nodes(),
                    .had_ranks = events_.has_had_ranks(),
                    .had_failure = events_.has_had_failure(),
                    .lost_every_node = events_.has_lost_every_node(),
                    .longest_run = events_.longest_run(Clock::now()),
                    .time_limit = plan_.schedule.time_limit,
                    .streak = FailureStreak::from_comment(plan_.job.field("Comment"), restarts),
                    .requeues_used = restarts,
                    .requeue_limit = plan_.options.requeues};
  if (!why_asked_.empty() && plan_.job.is_preempted()) end.why_asked = "pre-emption";  // The signal did not tell.
  const Cause::Kind cause = end.verdict.cause.kind;
  const bool is_by_ranks = cause == Cause::Kind::kNone || cause == Cause::Kind::kRankFailed;
  for (const auto& [signal, arrival] : signals_) {
    const bool is_recent = is_by_ranks && std::chrono::system_clock::now() - arrival.time < kAnswerToSignal;
    if (is_recent && is_relayed(signal) && signal == plan_.schedule.signal) {  // Somebody has asked by hand.
      if (end.why_asked.empty()) end.why_asked = signal_name(signal);
      continue;
    }
    const bool is_answer = is_recent && (cause == Cause::Kind::kNone || end.verdict.exit_code == 128 + signal);
    if (!is_answer && cause != Cause::Kind::kRequested) continue;
    end.stray_signal = "it has ended after " + signal_name(signal);
    if (!arrival.may_be_slurms || plan_.schedule.slurms || !plan_.job.end()) continue;
    end.stray_signal += fmt::format(
        ", which came {} before the time limit and so was taken for scancel's; if it was from --signal, put that in "
        "the script's #SBATCH lines",
        in_seconds(time_until(*plan_.job.end(), arrival.time)));
  }
  return end;
}

void Requeuer::leave(const Verdict& verdict) {
  phase_ = Phase::kDeciding;
  const auto outcome = std::make_shared<Outcome>();
  slurm_thread_.run([outcome, plan = plan_, end = describe_end(verdict),
                     faulty = events_.faulty_nodes()] { *outcome = prepare_outcome(plan, end, faulty); },
                    [this, outcome, verdict] {
                      outcome_ = std::move(*outcome);
                      announce(verdict);
                    });
}

// Everything is said and recorded first, since we may not outlive the requeue.
void Requeuer::announce(Verdict verdict) {
  const Decision& decision = outcome_.decision;
  const std::vector<std::string> lines = describe_outcome(outcome_, plan_);
  std::ranges::for_each(lines, effects_.say);
  verdict.report.insert(verdict.report.end(), lines.begin(), lines.end());
  verdict.exit_code = decision.exit_code;

  next_step_ = [this] { act(); };
  const Callback go_on = [this] {
    if (phase_ == Phase::kDeciding && next_step_) std::exchange(next_step_, nullptr)();
  };
  step_timer_.after(kFileTimeout, go_on);
  effects_.record({.kind = JobEvent::Kind::kAllocationEnded,
                   .hosts = fold_hosts(outcome_.excluded),
                   .problem = decision.reason,
                   .verdict = std::move(verdict),
                   .is_requeued = decision.requeues},
                  [this, go_on] { keep_output(go_on); });
}

void Requeuer::act() {
  step_timer_.cancel();
  output_timer_.cancel();  // The file may soon be the next allocation's.
  if (outcome_.decision.requeues && !outcome_.is_requeued_by_others) {
    requeue();
    return;
  }
  if (!outcome_.decision.requeues) {
    output_thread_.run([files = std::exchange(plan_.output_files, {}), job = slurm::own_job_id(plan_.environment)] {
      for (const std::string& path : files) remove_kept_output(path, job);
    });
    output_thread_.wait_until(Clock::now() + kFileTimeout);
  }
  finish();
}

void Requeuer::requeue() {
  phase_ = Phase::kRequeueing;
  const auto trouble = std::make_shared<std::string>();
  const auto work = [trouble, plan = plan_, excluded = outcome_.excluded] { *trouble = requeue_job(plan, excluded); };
  slurm_thread_.run(work, [this, trouble] { after_requeue(*trouble); });
}

void Requeuer::after_requeue(const std::string& trouble) {
  if (!trouble.empty()) {
    const std::string reason = "the requeue has failed: " + trouble;
    effects_.say(reason);
    const Verdict verdict{outcome_.decision.exit_code, {reason}};
    effects_.record({.kind = JobEvent::Kind::kAllocationEnded, .problem = reason, .verdict = verdict},
                    [this] { finish(); });
  } else if (is_terminated_) {
    finish();
  } else {
    next_step_ = [this] { finish(); };
    step_timer_.after(kWaitForTermination, next_step_);
  }
}

void Requeuer::finish() {
  phase_ = Phase::kDone;
  next_step_ = nullptr;
  step_timer_.cancel();
  if (done_) std::exchange(done_, nullptr)(outcome_.decision.exit_code);
}

void Requeuer::keep_output(Callback kept) {
  const auto trouble = std::make_shared<std::string>();
  output_thread_.run(
      [trouble, is_preempted = plan_.job.is_preempted(), files = plan_.output_files,
       job = slurm::own_job_id(plan_.environment)] {
        try {
          for (const std::string& path : files) {
            dlrun::keep_output(path, job);
            if (is_preempted) keep_output_past_the_end(path, job);
          }
        } catch (const std::exception& error) {
          *trouble = error.what();
        }
      },
      [this, trouble, kept = std::move(kept)] {
        if (!trouble->empty() && !std::exchange(has_said_output_trouble_, true)) {
          effects_.say(fmt::format("warning: a requeue may cost the job's output so far: {}", *trouble));
        }
        if (kept) kept();
      });
}

void Requeuer::keep_output_regularly() {
  output_timer_.after(kKeepOutputInterval, [this] {
    keep_output([this] {
      if (phase_ == Phase::kWatching || phase_ == Phase::kDeciding) keep_output_regularly();
    });
  });
}

}  // namespace dlrun
