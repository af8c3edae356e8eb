#include <algorithm>
#include <array>
#include <csignal>

#include "checks.hpp"
#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/diagnosis/signs.hpp"
#include "dlrun/diagnosis/stacks.hpp"
#include "made_up_ranks.hpp"

namespace dlrun {
namespace {

constexpr const char* kLostPeer = "RuntimeError: Connection closed by peer";

TEST(Hangs, TheOddStackOutIsNamedAmongThousands) {
  const std::string head =
      "Thread 1 (most recent call first):\n  File \"t.py\", line 1 in f\nCurrent thread 2 (most recent call first):\n";
  const Stack loads = parse_stack_dump(head + "  File \"/a/data.py\", line 88 in load\n");
  const Stack waits = parse_stack_dump(head +
                                       "  File \"/lib/python3/jax/api.py\", line 9 in block\n"
                                       "  File \"/a/train.py\", line 5 in <module>\n");
  JobEvidence job{.world_size = 4096};
  for (int rank = 0; rank < 4096; ++rank)
    job.ranks.push_back({.rank = rank, .host = "gpu03", .stack = rank == 17 ? loads : waits});
  const Verdict verdict = describe_hang(job, Duration(1000), "output");
  EXPECT_THAT(verdict.report, ElementsAre(HasSubstr("hangs"), "4095 ranks wait in block at train.py:5",
                                          "rank 17 on gpu03 is at data.py:88 in load", "  | /a/data.py:88 in load"));
  EXPECT_EQ(verdict.cause.rank, 17);

  job.ranks[18].stack = {{"/a/server.py", 3, "serve"}};
  const Verdict open = describe_hang(job, Duration(1000), "output");
  EXPECT_EQ(open.report.back(), "the evidence singles out no rank");
  EXPECT_EQ(open.cause.rank, std::nullopt);
}

TEST(Blame, TheReportStaysShortAndHarmless) {
  Blame blame;
  std::string errors;
  for (int i = 0; i < 1000; ++i) errors += "\x1b[2J" + std::string(1000, 'x') + "\n";
  for (int rank = 0; rank < 1000; ++rank)
    blame.rank_ended({.rank = rank, .wait_status = 1 << 8, .last_errors = errors}, "a");
  const auto report = blame.verdict().report;
  EXPECT_LE(report.size(), 25U);
  EXPECT_THAT(report, testing::Each(Not(HasSubstr("\x1b"))));
  EXPECT_EQ(report.back(), "other ranks: 999 failed too");
}

// Ranks 0 and 1 have lost a peer before rank 2 ends in this way.
Verdict after_two_victims(RankExit last) {
  Blame blame;
  for (const int rank : {0, 1}) blame.rank_ended({.rank = rank, .wait_status = 1 << 8, .last_errors = kLostPeer}, "a");
  last.rank = 2;
  blame.rank_ended(std::move(last), "b");
  return blame.verdict();
}

TEST(Blame, ARanksOwnLostConnectionOrCrashIsACause) {
  for (const char* own :
       {"OSError: [Errno 32] Broken pipe", "ProtocolError: ConnectionResetError(104, 'Connection reset by peer')"}) {
    EXPECT_EQ(after_two_victims({.wait_status = 1 << 8, .last_errors = own}).cause.rank, 2);
  }
  EXPECT_EQ(after_two_victims({.wait_status = SIGKILL, .last_errors = "Connection reset by peer, retrying"}).cause.rank,
            2);
}

TEST(Blame, ARankThatOutlastsTheVictimsIsSuspected) {
  std::string errors = "Traceback (most recent call last):\n  File \"a.py\", line 1\nValueError\n";
  EXPECT_EQ(after_two_victims({.wait_status = SIGTERM, .after_stop = true, .last_errors = errors}).report.at(0),
            "rank 2 on b raised an error and then did not exit");
  for (int i = 0; i < 20; ++i) errors += "the script went on\n";
  const Verdict verdict = after_two_victims({.wait_status = SIGTERM, .after_stop = true, .last_errors = errors});
  EXPECT_EQ(verdict.report.back(), "rank 2 on b may be stuck: still running when 2 ranks had given up on a peer");
  EXPECT_EQ(verdict.cause.rank, 2);
}

TEST(Blame, OfTwoRanksTheOneThatTimedOutIsTheVictim) {
  Blame blame;
  blame.rank_ended({.rank = 0, .wait_status = 1 << 8, .last_errors = "Timed out waiting 4000ms for recv"}, "a");
  blame.rank_ended({.rank = 1, .wait_status = SIGTERM, .after_stop = true}, "a");
  EXPECT_EQ(blame.verdict().cause.rank, 1);
}

TEST(Blame, VictimsAloneAccuseNobody) {
  Blame blame(2);
  for (const int rank : {0, 1}) blame.rank_ended({.rank = rank, .wait_status = 1 << 8, .last_errors = kLostPeer}, "a");
  EXPECT_EQ(blame.verdict().cause.rank, std::nullopt);
  EXPECT_EQ(blame.verdict().report.back(), "the evidence singles out no rank");
}

struct Ending {
  int wait_status = 0;
  std::string output;
};

// As an agent reads it: in pieces of any size, of which it keeps only the end.
RankExit read_as_agent(int rank, const Ending& ending) {
  SignLatch latch;
  const std::string_view text = ending.output;
  for (std::size_t at = 0; at < text.size(); at += 37) latch.feed(text.substr(at, 37), {});
  return {.rank = rank,
          .wait_status = ending.wait_status,
          .after_stop = ending.wait_status == SIGTERM,
          .last_errors = std::string(text.substr(text.size() - std::min<std::size_t>(text.size(), 16 << 10))),
          .last_words = {.sign = latch.sign({})}};
}

std::string repeat(const std::string& text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

std::string raised(const std::string& error) {
  return "[rank1]: Traceback (most recent call last):\n[rank1]:   File \"t.py\", line 3, in f\n[rank1]: " + error +
         "\n";
}

// The shapes are those of NCCL's logs in public bug reports, with made-up details.
TEST(Blame, NcclsVictimsAreNeverNamedInAnyOrderOfArrival) {
  const std::string log = "[rank1]:[E321 02:07:08.4 ProcessGroupNCCL.cpp:607] [Rank 1] ";
  const std::string watchdog =
      log + "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n";
  const std::string frames = repeat("frame #1: c10d::work() + 0x1e6 (0x7f00 in /lib/libtorch_cuda.so)\n", 12);
  const std::string threads =
      "Fatal Python error: Aborted\n" + repeat("Thread 0x7f (most recent call first):\n" +
                                                   repeat("  File \"/lib/python3/threading.py\", line 3 in wait\n", 30),
                                               20);
  const std::string store_has_gone = repeat(
      "[rank3]:[W624 12:52:08.2 TCPStore.cpp:106] [c10d] sendBytes failed on SocketImpl(fd=9): Broken pipe\n" + frames +
          "[rank3]:[W624 12:52:08.3 ProcessGroupNCCL.cpp:16] Failed to check the \"should dump\" flag on TCPStore: "
          "Broken pipe\n",
      30);
  const std::vector<Ending> victims{
      {SIGABRT,
       watchdog + frames + "terminate called after throwing an instance of 'c10::DistBackendError'\n" + frames},
      {SIGABRT, watchdog + threads},
      {134 << 8, watchdog + repeat("#0 all_reduce from /lib/c10d.py:2\n", 40) + store_has_gone},
      {SIGABRT, raised("OSError: a retry that it got over") + watchdog + threads},
      {SIGABRT, log + "ProcessGroupNCCL's watchdog got stuck for 480 seconds\n" + threads},
      {SIGABRT, log + "Received a dump signal due to an error on rank 2\n" + threads},
      {SIGABRT, log + "NCCL error: remote process exited or there was a network error\nncclRemoteError\n" + threads},
      {1 << 8, raised("RuntimeError: [Rank 0]: Ranks 2 failed to pass monitoredBarrier in 2000 ms")},
      {1 << 8, raised("torch.distributed.DistBackendError: NCCL communicator was aborted on rank 1.") + store_has_gone},
      {1 << 8,
       raised("DistBackendError: [1] is retrieving ncclUniqueId from [0]: wait timeout after 600000ms") + frames},
      {1 << 8, raised("DistBackendError: NCCL error\nncclSystemError: a call failed\nLast error:\nsocketStartConnect: "
                      "to 192.0.2.1 failed")}};
  const std::vector<Ending> culprits{
      {SIGTERM, ""},
      {SIGTERM, store_has_gone},
      {SIGKILL, "epoch 3\n"},
      {SIGSEGV, threads},
      {1 << 8, raised("torch.OutOfMemoryError: CUDA out of memory") + store_has_gone},
      {1 << 8, "Connection reset by peer, retrying\n" + raised("ValueError: nan")},
      {SIGABRT, log + "CUDA error: an illegal memory access was encountered\n" + threads}};
  for (const Ending& victim : victims) {
    for (const Ending& culprit : culprits) {
      const std::array exits{read_as_agent(0, victim), read_as_agent(1, victim), read_as_agent(2, culprit)};
      std::array order{0, 1, 2};
      do {
        Blame blame(3);
        for (const int rank : order) blame.rank_ended(exits.at(rank), "a");
        ASSERT_EQ(blame.verdict().cause.rank, 2) << victim.output.substr(0, 200) << "\n"
                                                 << culprit.output.substr(0, 200);
      } while (std::ranges::next_permutation(order).found);
    }
  }
  EXPECT_FALSE(has_programs_output(store_has_gone));
  EXPECT_TRUE(has_programs_output(store_has_gone + "step 4\n"));
}

TEST(Blame, TakesNoWrappersErrorForThatOfARankWhichHasCaughtATimeOut) {
  const std::string error =
      "Traceback (most recent call last):\n  File \"a\", line 1\nsubprocess.CalledProcessError: exit status 1\n";
  const auto exit_of = [&](int rank, bool after_stop) {
    RankExit ended{.rank = rank, .wait_status = 1 << 8, .last_words = made_up_rank(rank, 3, 7, true)};
    ended.last_errors = error;
    ended.after_stop = after_stop;
    return ended;
  };
  Blame blame(3);
  blame.rank_ended(exit_of(0, false), "a");
  blame.note_running({{.rank = 1, .host = "a", .pid = 9, .exception = error}, made_up_rank(2, 3, 6, false)});
  blame.rank_ended(exit_of(1, true), "a");
  EXPECT_EQ(blame.verdict().cause.rank, 2);
}

TEST(Signs, AreForgottenOnceTheRankHasRunOn) {
  SignLatch latch;
  latch.feed("Connection reset by peer\n", {});
  EXPECT_EQ(latch.sign(Clock::time_point(std::chrono::seconds(70))), Sign::kLostPeer);
  EXPECT_EQ(latch.sign(Clock::time_point(std::chrono::minutes(2))), Sign::kNone);
}

}  // namespace
}  // namespace dlrun
