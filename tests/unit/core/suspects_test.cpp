// Who holds a job up, from made-up records of its collectives.
#include "dlrun/diagnosis/suspects.hpp"

#include <csignal>

#include "checks.hpp"
#include "dlrun/diagnosis/job_report.hpp"
#include "dlrun/diagnosis/step_blame.hpp"
#include "made_up_ranks.hpp"

namespace dlrun {
namespace {

std::vector<int> suspects_of(const JobEvidence& job) {
  std::vector<int> ranks;
  for (const Suspect& suspect : find_suspects(job, /*is_stuck=*/false).suspects) ranks.push_back(suspect.rank->rank);
  return ranks;
}

std::vector<std::string> report_of(const JobEvidence& job) { return describe_job(job, find_suspects(job, false)); }

void call_instead(RankEvidence& rank, const Collective& call, int calls_ago = 0) {
  GroupRecord& record = rank.groups[0];
  record.kinds.push_back(call);
  record.calls.at(record.calls.size() - 1 - calls_ago) = 1;
}

TEST(Suspects, ARankThatWaitsForItsLoaderIsShownWithTheBusyWorker) {
  JobEvidence job = job_with_rank_behind(32, 17);
  const StackFrame loop{"/lib/python3/torch/utils/data/_utils/worker.py", 3, "_worker_loop"};
  job.ranks[17].stack = {{"/lib/python3/torch/utils/data/dataloader.py", 1, "_try_get_data"}};
  job.ranks[17].children = {{81300, 1, {{"/lib/python3/multiprocessing/queues.py", 1, "get"}, loop}},
                            {81301, 2, {{"/a/data.py", 88, "load"}, loop}}};
  EXPECT_THAT(report_of(job), ElementsAre("31 ranks wait in all_reduce number 812, at train.py:52",
                                          "rank 17 on gpu3 has not reached it: it waits for its data loader",
                                          "  worker 2 (pid 81301) is at data.py:88 in load"));
}

TEST(Suspects, AWaitThatIsUsualForTheJobAccusesNobody) {
  JobEvidence job = job_with_rank_behind(4, 0);
  for (RankEvidence& rank : job.ranks) rank.groups[0].usual_pause_ms = 45000;
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
}

TEST(Suspects, RanksThatWaitForEachOtherAreNotAccused) {
  JobEvidence job = job_with_rank_behind(4, 2);
  for (const int rank : {2, 3}) {
    job.ranks[rank].groups.push_back({.name = "nccl:1",
                                      .size = 2,
                                      .first = 2,
                                      .stride = 1,
                                      .queued = rank == 2 ? 6 : 5,
                                      .finished = 5,
                                      .age_ms = 60000});
  }
  const Findings findings = find_suspects(job, /*is_stuck=*/true);
  EXPECT_THAT(findings.suspects, testing::IsEmpty());
  EXPECT_THAT(describe_lack_of_suspects(job, findings), HasSubstr("wait for each other"));
}

TEST(Suspects, IfAllHaveComeNobodyIsAccused) {
  const JobEvidence job = job_with_rank_behind(4, -1);
  EXPECT_THAT(describe_lack_of_suspects(job, find_suspects(job, true)), HasSubstr("the network and the GPUs"));
}

TEST(Suspects, ARankWithNoProbeOrOnASilentNodeMayBeWaitingToo) {
  JobEvidence job = job_with_rank_behind(4, -1);
  job.ranks[3] = {.rank = 3};
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
  job.ranks.pop_back();
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
}

TEST(Suspects, AMismatchAccusesOnlyAMinorityAndOnlyWhereSizesMustAgree) {
  JobEvidence job = job_with_rank_behind(4, -1);
  call_instead(job.ranks[1], {"all_reduce", 2048, "Float"});
  EXPECT_THAT(suspects_of(job), ElementsAre(1));
  call_instead(job.ranks[2], {"all_reduce", 2048, "Float"});
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
  EXPECT_THAT(report_of(job).back(), HasSubstr("disagree about collective number 812"));

  JobEvidence uneven = job_with_rank_behind(4, -1);
  for (RankEvidence& rank : uneven.ranks) call_instead(rank, {"all_to_all", rank.rank == 0 ? 7 : 9, "Float"});
  EXPECT_THAT(suspects_of(uneven), testing::IsEmpty());
}

TEST(Suspects, WhatARankRunsAfterItsExceptionIsNotGivenAsThePlaceOfItsCall) {
  JobEvidence job = job_with_rank_behind(4, -1);
  call_instead(job.ranks[1], {"all_reduce", 2048, "Float"});
  EXPECT_THAT(report_of(job).back(), testing::EndsWith("of 1024 elements; it is at train.py:52"));
  job.ranks[1].exception = "RuntimeError: Connection closed by peer";
  job.ranks[1].stack = {{"/lib/python3/torch/library.py", 665, "_del_library"}};
  EXPECT_THAT(report_of(job).back(), testing::EndsWith("of 1024 elements"));
}

TEST(Suspects, AMismatchThatTheJobGotOverDoesNotExplainALaterHang) {
  JobEvidence job = job_with_rank_behind(4, 3);
  call_instead(job.ranks[1], {"all_reduce", 1024, "Int"}, /*calls_ago=*/20);
  EXPECT_THAT(suspects_of(job), ElementsAre(3));
}

void end_script(RankEvidence& rank) {
  rank.script_has_ended = true;
  rank.stack.clear();
  for (GroupRecord& record : rank.groups) record.finished = record.queued;
}

TEST(Suspects, ARankWhoseScriptHasEndedIsNamedAtOnceThoughItsWrapperRuns) {
  JobEvidence job = job_with_rank_behind(4, 3);
  for (RankEvidence& rank : job.ranks) rank.groups[0].age_ms = 50;
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
  end_script(job.ranks[3]);
  EXPECT_EQ(report_of(job).back(), "rank 3 on gpu1 had ended its script before all_reduce number 812");
}

// Rank 3 has ended its script. Rank 2 has given up on it in their own group, and so is missing from the default one.
JobEvidence job_with_victim_in_subgroup() {
  JobEvidence job = job_with_rank_behind(4, 2);
  job.ranks[3] = made_up_rank(3, 4, 811, /*waits=*/false);
  for (const int rank : {2, 3}) {
    job.ranks[rank].groups.push_back({.name = "nccl:1", .size = 2, .first = 2, .stride = 1, .queued = 8 - rank});
    end_script(job.ranks[rank]);
  }
  return job;
}

TEST(Suspects, AScriptThatHasEndedAheadOfAPeerMayHaveCaughtItsError) {
  JobEvidence job = job_with_victim_in_subgroup();
  EXPECT_THAT(suspects_of(job), ElementsAre(3));

  job.ranks[2].script_has_ended = false;
  job.ranks[2].has_exited = true;
  job.ranks[2].wait_status = 0;
  EXPECT_THAT(suspects_of(job), ElementsAre(3));
}

TEST(Suspects, AScriptMayHaveCaughtTheErrorOfAPeerThatLeftNoRecord) {
  JobEvidence job = job_with_victim_in_subgroup();
  job.ranks[3] = {.rank = 3};
  EXPECT_THAT(suspects_of(job), testing::IsEmpty());
}

TEST(Suspects, AScriptThatHasEndedIsShownWithItsWrappersPlace) {
  JobEvidence job{.world_size = 1, .ranks = {made_up_rank(0, 1, 7, false)}};
  end_script(job.ranks[0]);
  job.ranks[0].stack = {{"/a/run.py", 3, "<module>"}};
  EXPECT_THAT(report_of(job), ElementsAre("rank 0 on gpu1 has ended its script, and is at run.py:3"));
}

TEST(Suspects, ALongExceptionIsCutBetweenTwoCharacters) {
  JobEvidence job = job_with_rank_behind(4, 3);
  const std::string start = "ValueError: " + std::string(186, 'x');
  job.ranks[3].exception = start + "\U0001F680 and more";
  EXPECT_THAT(report_of(job), testing::Contains("rank 3 on gpu1 has raised " + start));
}

TEST(Suspects, TheViewIsShortHoweverManyPlacesAndSuspects) {
  JobEvidence job = job_with_rank_behind(1000, -1);
  for (RankEvidence& rank : job.ranks) {
    rank.stack = {{"/a/\x1b[2J.py", rank.rank, "f"}};
    rank.is_stopped = rank.rank % 2 == 0;
    rank.children.assign(9, {.pid = 1, .wait_status = SIGKILL});
  }
  job.silent_hosts = {"gpu999"};
  EXPECT_LE(report_of(job).size(), 20U);
  EXPECT_THAT(report_of(job), testing::Each(Not(HasSubstr("\x1b"))));
}

std::optional<int> blamed_in_plain_run(JobEvidence job, int rank, int wait_status) {
  job.ranks[rank] = {.rank = rank, .has_exited = true, .wait_status = wait_status};
  StepBlame blame(job.world_size);
  blame.add(job, rank);
  return blame.verdict().cause.rank;
}

TEST(PlainRuns, AnAbortIsTheWatchdogsOnlyIfARankIsLongOverdue) {
  JobEvidence job = job_with_rank_behind(4, 3);
  EXPECT_EQ(blamed_in_plain_run(job, 1, SIGABRT), 3);
  EXPECT_EQ(blamed_in_plain_run(job, 1, SIGSEGV), 1);
  EXPECT_EQ(blamed_in_plain_run(job, 1, 7 << 8), 1);
  EXPECT_EQ(blamed_in_plain_run(job_with_rank_behind(4, -1), 1, SIGABRT), std::nullopt);
  for (RankEvidence& rank : job.ranks) rank.groups[0].age_ms = 50;
  EXPECT_EQ(blamed_in_plain_run(job, 1, SIGABRT), 1);
}

TEST(PlainRuns, ACulpritWhoseScriptHasEndedIsLeftTheTimeToGiveItsExitCode) {
  JobEvidence job = job_with_rank_behind(4, 3);
  end_script(job.ranks[3]);
  job.ranks[0].exception = "RuntimeError: Connection closed by peer";
  job.ranks[0].wait_status = 1 << 8;
  StepBlame blame(job.world_size);
  blame.add(job, 0);
  EXPECT_FALSE(blame.is_settled());
  EXPECT_EQ(blame.verdict().cause.rank, 3);

  job.ranks[3].script_has_ended = false;
  job.ranks[3].wait_status = 0;
  blame.add(job);
  EXPECT_TRUE(blame.is_settled());
  EXPECT_EQ(blame.verdict().report.back(), "rank 3 on gpu1 had exited with code 0 before all_reduce number 812");
}

TEST(PlainRuns, AWrappersCodeZeroDoesNotHideTheExceptionThatWeHaveSeen) {
  JobEvidence job = job_with_rank_behind(4, 3);
  end_script(job.ranks[3]);
  job.ranks[3].exception = "ValueError: the loss is not finite";
  job.ranks[0].exception = "RuntimeError: Connection closed by peer";
  job.ranks[0].wait_status = 1 << 8;
  StepBlame blame(job.world_size);
  blame.add(job, 0);

  job.ranks[3].script_has_ended = false;
  job.ranks[3].wait_status = 0;
  blame.add(job);
  EXPECT_THAT(blame.verdict().report, testing::Contains(HasSubstr("rank 3 on gpu1 has raised ValueError")));
}

TEST(PlainRuns, AVictimWhoseWrapperExitsWithCodeZeroIsNotAccused) {
  JobEvidence job = job_with_rank_behind(4, 2);
  job.ranks[3] = made_up_rank(3, 4, 811, /*waits=*/false);
  for (const int rank : {0, 2}) job.ranks[rank].exception = "RuntimeError: Connection closed by peer";
  job.ranks[0].wait_status = 1 << 8;
  job.ranks[2].wait_status = 0;  // It had failed in a receive, which is not recorded.
  StepBlame blame(job.world_size);
  blame.add(job, 0);
  EXPECT_EQ(blame.verdict().cause.rank, 3);
}

// The others have caught their errors, and exited with code 1.
Verdict verdict_with_last_rank(const RankEvidence& last) {
  JobEvidence job{.world_size = 3, .ranks = {made_up_rank(0, 3, 7, false), made_up_rank(1, 3, 7, false)}};
  for (RankEvidence& rank : job.ranks) {
    rank.stack.clear();
    rank.groups[0].age_ms = 50;
    rank.wait_status = 1 << 8;
  }
  job.ranks.push_back(last);
  StepBlame blame(job.world_size);
  blame.add(job, 0);
  return blame.verdict();
}

TEST(PlainRuns, AScriptThatHasVanishedBehindItsWrapperIsNamedRatherThanItsPeers) {
  RankEvidence last{.rank = 2, .host = "gpu1", .pid = 102};
  const Verdict verdict = verdict_with_last_rank(last);
  EXPECT_EQ(verdict.cause.rank, 2);
  EXPECT_THAT(verdict.report, ElementsAre("2 ranks ended with no error of their own",
                                          HasSubstr("rank 2 on gpu1 may have crashed behind a wrapper")));

  last.sign = Sign::kLostPeer;
  EXPECT_THAT(verdict_with_last_rank(last).report, testing::Each(Not(HasSubstr("may have crashed"))));
}

}  // namespace
}  // namespace dlrun
