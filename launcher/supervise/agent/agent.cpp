#include "supervise/agent/agent.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {
namespace {

// While a slow reader holds up the last output, the coordinator must not take us for dead.
constexpr Duration kStillWritingInterval = std::chrono::seconds(5);

}  // namespace

void Agent::on_message(const Message& message) {
  if (phase_ == Phase::kExited || ending_) return;
  const bool is_current = message.attempt == attempt_;
  const auto handle = Overloaded{
      [&](const Prepare& order) {
        // A node that was replaced and has come back may still be writing its last output.
        if (phase_ != Phase::kIdle) {
          next_attempt_ = message;
          return;
        }
        attempt_ = message.attempt;
        effects_.send({attempt_, effects_.prepare(order)});
      },
      [&](const Start& order) {
        if (is_current && phase_ == Phase::kIdle && attempt_ > given_up_attempt_) start(order);
      },
      [&](const Stop& order) {
        if (is_current) stop_ranks(order.signal, order.is_slurms);
      },
      [&](const Check& order) {
        if (is_current && phase_ == Phase::kIdle) effects_.check(order);
      },
      [&](const AskActivity&) {
        // Ranks that have ended are not hung, however long their last output waits for its reader.
        if (phase_ == Phase::kClearing) {
          effects_.send({attempt_, Activity{.any = true}});
        } else {
          effects_.report_activity();
        }
      },
      [&](const AskEvidence& order) { effects_.report_evidence(order); },
      [&](const Relay& order) { relay(order.signal); },
      [&](const Notice& notice) {
        if (config_.has_own_console) effects_.say(printable(notice.text));
      },
      [&](Finish finish) {
        if (!config_.has_own_console && !finish.refused) finish.report.clear();
        // A starter such as srun would add its own complaints about a failure that the coordinator has explained.
        if (config_.started_by_coordinator && !finish.refused) finish.exit_code = 0;
        // At the first failure, mpirun would kill the coordinator before it has reported.
        if (config_.shares_exit_code && !finish.refused) finish.exit_code = 0;
        exit_when_idle(std::move(finish));
      },
      [](const auto& /*not meant for an agent*/) {},
  };
  try {
    std::visit(handle, message.body);
  } catch (const std::exception& error) {
    effects_.send({attempt_, Fault{exit_code_of(error), error.what()}});
    stop_ranks(SIGKILL);
  }
  clear_if_ranks_ended();
}

void Agent::start(const Start& order) {
  phase_ = Phase::kRunning;
  has_started_ = true;
  stopping_ = false;
  reports_due_.reset();
  if (effects_.load(order)) {
    effects_.start_ranks(order);
  } else {
    phase_ = Phase::kLoading;
    held_ = order;
  }
}

void Agent::on_loaded() {
  if (phase_ != Phase::kLoading) return;
  phase_ = Phase::kIdle;
  on_message({attempt_, *std::exchange(held_, std::nullopt)});
}

void Agent::on_coordinator_lost(const std::string& reason, bool job_is_ending) {
  if (phase_ == Phase::kExited || ending_) return;
  if (job_is_ending && stopping_ && phase_ != Phase::kIdle) {
    ending_ = Finish{kExitFailure, {}};
    return;
  }
  exit_when_idle(
      {kExitFailure, {fmt::format("lost {}: it {}; this node's ranks were stopped", config_.coordinator, reason)}});
}

void Agent::abandon(std::optional<int> given_up_attempt) {
  given_up_attempt_ = std::max(given_up_attempt_, given_up_attempt.value_or(-1));
  if (phase_ != Phase::kRunning && phase_ != Phase::kLoading) return;
  if (!stopping_) effects_.send({attempt_, Abandoned()});
  stop_ranks(SIGKILL);
}

void Agent::on_rank_ended(RankExit ended) {
  if (phase_ != Phase::kRunning) return;
  ended.after_stop = stopping_;
  effects_.send({attempt_, std::move(ended)});
  clear_if_ranks_ended();
}

void Agent::on_cleared(Idle idle) {
  if (phase_ != Phase::kClearing) return;
  phase_ = Phase::kIdle;
  deadline_.reset();
  effects_.send({attempt_, std::move(idle)});
  if (ending_) exit_when_idle(*ending_);
  if (next_attempt_) on_message(*std::exchange(next_attempt_, std::nullopt));
}

void Agent::request_stop(int signal, bool is_slurms) {
  if (phase_ == Phase::kExited) return;
  effects_.send({attempt_, Stop{signal, true, is_slurms}});
  stop_ranks(signal, is_slurms);
  // Before the start, a node may leave and come back without ending the job.
  if (!has_started_ && config_.has_own_console) exit_when_idle({128 + signal, {}});
}

void Agent::relay(int signal) {
  const bool is_job_control = signal == SIGTSTP || signal == SIGCONT;
  if (is_job_control || config_.may_requeue) effects_.send({attempt_, Relay{signal}});
  if (phase_ == Phase::kRunning) effects_.signal_ranks(signal, false);
}

void Agent::on_deadline() {
  deadline_.reset();
  if (phase_ == Phase::kClearing) {
    effects_.send({attempt_, Activity{.any = true}});
    deadline_ = effects_.now() + kStillWritingInterval;
  }
  if (phase_ != Phase::kRunning || waits_for_tools()) return;
  const std::string text =
      reports_due_ ? "killing the wrap command, which has not finished in " + format_duration(kTimeForReports)
                   : "killing the ranks that did not exit within the grace of " + format_duration(config_.grace);
  effects_.send({attempt_, Notice{text}});
  stop_ranks(SIGKILL);
}

bool Agent::waits_for_tools() {
  if (!reports_due_ && effects_.kill_all_but_tools()) {
    reports_due_ = effects_.now() + kTimeForReports;
    effects_.send({attempt_, Notice{fmt::format("the grace is over and the ranks are killed, but the wrap command has "
                                                "{} more to write its report",
                                                format_duration(kTimeForReports))}});
  }
  if (!reports_due_ || effects_.now() >= *reports_due_) return false;
  effects_.send({attempt_, Activity{.any = true}});
  deadline_ = effects_.now() + kStillWritingInterval;
  return true;
}

// The same request can come from the scheduler, the main process and the coordinator. The ranks hear only the first.
void Agent::stop_ranks(int signal, bool is_slurms) {
  if (phase_ == Phase::kLoading) {
    phase_ = Phase::kClearing;
    effects_.clear();
  }
  if (phase_ != Phase::kRunning || (stopping_ && signal != SIGKILL)) return;
  stopping_ = true;
  const bool has_grace = signal != SIGKILL && (!is_slurms || config_.grace_was_given);
  deadline_ = has_grace ? std::optional(effects_.now() + config_.grace) : std::nullopt;
  if (signal != 0) effects_.signal_ranks(signal == SIGPIPE ? SIGTERM : signal, true);  // Python ignores SIGPIPE.
  clear_if_ranks_ended();
}

void Agent::clear_if_ranks_ended() {
  if (phase_ != Phase::kRunning || effects_.running_ranks() > 0) return;
  phase_ = Phase::kClearing;
  deadline_ = effects_.now() + kStillWritingInterval;
  effects_.clear();
}

// Running ranks are killed with no grace, since a coordinator that we have lost may be about to replace them.
void Agent::exit_when_idle(Finish finish) {
  ending_ = std::move(finish);
  stop_ranks(SIGKILL);
  if (phase_ != Phase::kIdle) return;
  phase_ = Phase::kExited;
  for (const auto& line : ending_->report) effects_.say(printable(line));
  effects_.exit(ending_->exit_code);
}

}  // namespace dlrun
