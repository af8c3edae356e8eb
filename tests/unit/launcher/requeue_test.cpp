#include <gmock/gmock.h>

#include <csignal>

#include "supervise/requeue/allocation_events.hpp"
#include "supervise/requeue/decision.hpp"
#include "supervise/requeue/job_control.hpp"
#include "supervise/requeue/requeue_plan.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

// The exit code with which a job of four hours ends, and after how many of these allocations. A time of 0 stands for
// one that reaches its limit, and any other for one that fails after so long.
std::pair<int, int> run_allocations(const std::vector<Duration>& times) {
  std::string comment = "the user's";
  for (int used = 0; used < std::ssize(times); ++used) {
    const bool fails = times[used] > 0ms;
    const Decision decision = decide_requeue({
        .verdict = {fails ? 1 : 143, {}, {fails ? Cause::Kind::kRankFailed : Cause::Kind::kRequested}},
        .why_asked = fails ? "" : "the time limit",
        .had_nodes = true,
        .had_ranks = true,
        .had_failure = fails,
        .longest_run = fails ? times[used] : 4h,
        .time_limit = 4h,
        .streak = FailureStreak::from_comment(comment, used),
        .requeues_used = used,
        .requeue_limit = 6,
    });
    if (!decision.requeues) return {decision.exit_code, used + 1};
    comment = decision.streak.to_comment(comment, used);
    EXPECT_THAT(comment, testing::StartsWith("the user's"));
  }
  return {0, 0};
}

TEST(Requeue, StopsOnlyAfterThreeFailuresInARowWithNoProgress) {
  EXPECT_EQ(run_allocations({1min, 2min, 1min}), std::pair(123, 3));
  EXPECT_EQ(run_allocations({1min, 1min, 0ms, 1min, 1min}), std::pair(0, 0));
  EXPECT_EQ(run_allocations({1min, 1min, 2h, 1min, 1min}), std::pair(0, 0));
  EXPECT_EQ(run_allocations({1h, 3h, 2h, 1h}), std::pair(0, 0));
  EXPECT_EQ(run_allocations({60min, 61min, 59min}), std::pair(123, 3));  // Always at the same place.
  EXPECT_EQ(run_allocations(std::vector<Duration>(9)), std::pair(124, 7));
}

TEST(Requeue, TakesItsSignalFromTheOptionThenSlurmThenTheFramework) {
  const auto schedule = [](SaveSignal option, const char* slurms, Duration limit) {
    const SaveSchedule made = make_schedule({option, SIGUSR1, slurms, limit});
    return std::pair(made.signal, made.ask);
  };
  EXPECT_EQ(schedule({}, "", 4h), std::pair(SIGUSR1, Duration(5min)));
  EXPECT_EQ(schedule({}, "", 2min), std::pair(SIGUSR1, Duration(30s)));
  EXPECT_EQ(schedule({}, "R:SIGUSR2@90", 4h), std::pair(SIGUSR2, Duration(90s)));
  EXPECT_EQ(schedule({}, "15", 4h), std::pair(SIGTERM, Duration(60s)));
  EXPECT_EQ(schedule({SIGINT, {}}, "USR2@90", 4h), std::pair(SIGINT, Duration(90s)));
  EXPECT_EQ(schedule({0, 10min}, "", 4h), std::pair(SIGUSR1, Duration(10min)));
}

std::vector<std::string> faulty_after(const std::vector<std::string>& lost, Cause cause) {
  using Kind = JobEvent::Kind;
  AllocationEvents events({});
  for (const char* host : {"a", "b"}) events.add({Kind::kNodeJoined, host}, {});
  events.add({Kind::kAttemptStarted}, {});
  for (const std::string& host : lost) events.add({Kind::kNodeLost, host}, {});
  events.add({.kind = Kind::kAttemptEnded, .verdict = {1, {}, std::move(cause)}}, {});
  return events.faulty_nodes();
}

TEST(Requeue, BlamesANodeOnlyForItsOwnLoss) {
  EXPECT_THAT(faulty_after({"b"}, {Cause::Kind::kNodeLost, "b"}), ElementsAre("b"));
  EXPECT_THAT(faulty_after({"b"}, {Cause::Kind::kRankFailed, "b"}), IsEmpty());
  EXPECT_THAT(faulty_after({"b"}, {Cause::Kind::kNodeLost}), IsEmpty());
  EXPECT_THAT(faulty_after({"a", "b"}, {Cause::Kind::kNodeLost, "a"}), IsEmpty());
}

TEST(Requeue, TriesTheJobsOwnRequestWhateverItsNameHolds) {
  const slurm::BatchJob job(
      "JobId=7 JobName=lr NumNodes=9\n JobState=RUNNING Account=(null)\n Partition=gpu\n NumNodes=2 NumTasks=2\n"
      " TresPerNode=gres/gpu:a100:8\n");
  EXPECT_THAT(describe_request(job), ElementsAre("--partition=gpu", "--nodes=2", "--gres=gpu:a100:8"));
}

}  // namespace
}  // namespace dlrun
