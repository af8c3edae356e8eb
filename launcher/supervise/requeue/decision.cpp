#include "supervise/requeue/decision.hpp"

#include <algorithm>
#include <optional>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr int kLongestStreak = 3;

// We cannot see checkpoints. Ranks that have run this long, or half the time limit, are taken to have written one.
constexpr Duration kRunWithProgress = 10min;

// It is followed by the count, the allocation and the seconds that it ran, with slashes between them.
constexpr std::string_view kStreakMark = "dlrun-failures=";

// Why the job ends here whatever its history. Empty if the verdict says it all, and nothing if the job may go on.
std::optional<std::string> find_reason_to_end(const AllocationEnd& end) {
  if (end.lost_every_node) return "its step was cancelled or killed on every node";
  if (!end.why_asked.empty()) return std::nullopt;
  const Verdict& verdict = end.verdict;
  const Cause::Kind cause = verdict.cause.kind;
  if (!end.stray_signal.empty()) return end.stray_signal;
  if (cause == Cause::Kind::kNone || cause == Cause::Kind::kRequested) return "";
  // A line that has worked in an earlier allocation has no mistake in it.
  if (!end.had_nodes && end.requeues_used == 0) return "its step could not start";
  const bool cannot_run = cause == Cause::Kind::kCannotRun && verdict.exit_code != kExitFailure;
  // As argparse exits, and a shell that cannot run a command.
  const bool is_usage = verdict.exit_code == kExitUsage || verdict.exit_code == 126 || verdict.exit_code == 127;
  if (cannot_run || is_usage) return fmt::format("exit code {} is that of a usage error", verdict.exit_code);
  return std::nullopt;
}

FailureStreak continue_streak(const AllocationEnd& end) {
  if (!end.why_asked.empty() && end.had_ranks && !end.had_failure) return {};
  const Duration ran = end.longest_run;
  if (ran < std::min(kRunWithProgress, end.time_limit / 2)) return {end.streak.count + 1, ran};
  if (!end.why_asked.empty()) return {};
  // A script that fails at the same place each time also takes about as long to get there.
  const bool is_repeated =
      end.verdict.cause.kind != Cause::Kind::kNodeLost && std::chrono::abs(ran - end.streak.ran) < ran / 10;
  return {is_repeated ? std::max(end.streak.count, 1) + 1 : 0, ran};
}

std::string name_cause(const AllocationEnd& end) {
  if (!end.why_asked.empty()) return end.why_asked;
  const Cause::Kind cause = end.verdict.cause.kind;
  if (cause == Cause::Kind::kNodeLost) return "the loss of a node";
  if (cause == Cause::Kind::kNodeUnfit) return "an unfit node";
  return cause == Cause::Kind::kHang ? "a hang" : "a failure";
}

}  // namespace

FailureStreak FailureStreak::from_comment(std::string_view comment, int restarts) {
  const auto mark = comment.rfind(kStreakMark);
  if (mark == std::string_view::npos) return {};
  const auto numbers = split(comment.substr(mark + kStreakMark.size()), '/');
  if (numbers.size() != 3 || parse_number(numbers[1]) != restarts) return {};
  return {parse_number(numbers[0], 0, kLongestStreak).value_or(0),
          std::chrono::seconds(parse_number(numbers[2]).value_or(0))};
}

std::string FailureStreak::to_comment(std::string_view comment, int restarts) const {
  std::string users(trim(comment.substr(0, comment.rfind(kStreakMark))));
  if (count == 0 && ran == 0ms) return users;
  return fmt::format("{}{}{}{}/{}/{}", users, users.empty() ? "" : " ", kStreakMark, count, restarts + 1,
                     std::chrono::ceil<std::chrono::seconds>(ran).count());
}

Decision decide_requeue(const AllocationEnd& end) {
  const int exit_code = end.verdict.exit_code;
  if (auto reason = find_reason_to_end(end)) return {false, exit_code, *std::move(reason)};
  const FailureStreak streak = continue_streak(end);
  if (streak.count >= kLongestStreak) {
    const std::string last = end.had_ranks ? fmt::format("no attempt of the last ran for more than {} s",
                                                         std::chrono::ceil<std::chrono::seconds>(streak.ran).count())
                                           : "the last started no rank";
    return {false, kExitNoProgress,
            fmt::format("{} allocations in a row have failed with no progress; {}", kLongestStreak, last)};
  }
  const bool was_asked = !end.why_asked.empty();
  if (end.requeues_used >= end.requeue_limit) {
    return {false, was_asked ? kExitTimeout : exit_code,
            fmt::format("it is unfinished after {}, but has used up its {}", name_cause(end),
                        counted(end.requeue_limit, "requeue"))};
  }
  // Never 0, so that the rest of the batch script does not take the training for done.
  return {true, exit_code != 0 ? exit_code : kExitTimeout, name_cause(end), streak};
}

}  // namespace dlrun
