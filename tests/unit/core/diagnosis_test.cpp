#include <csignal>

#include "checks.hpp"
#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/diagnosis/hang_report.hpp"

namespace dlrun {
namespace {

constexpr const char* kLostPeer = "RuntimeError: Connection closed by peer";

TEST(Hangs, TheOddRankOutIsNamedAmongThousands) {
  const std::string head =
      "Thread 1 (most recent call first):\n  File \"t.py\", line 1 in f\nCurrent thread 2 (most recent call first):\n";
  Hang hang;
  for (int rank = 0; rank < 4096; ++rank) {
    hang.stacks.push_back(
        {rank, "gpu03", false,
         head + (rank == 17 ? "  File \"/a/data.py\", line 88 in load\n"
                            : "  File \"/lib/python3/torch/distributed/c10d.py\", line 9 in all_reduce\n"
                              "  File \"/a/train.py\", line 5 in <module>\n")});
  }
  const Verdict verdict = describe_hang(hang);
  EXPECT_THAT(verdict.report, ElementsAre(HasSubstr("hangs"), "4095 ranks wait in all_reduce at train.py:5",
                                          "rank 17 on gpu03 is at data.py:88", "  | /a/data.py:88 in load"));
  EXPECT_EQ(verdict.cause.rank, 17);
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
  EXPECT_EQ(verdict.report.at(0), "rank 2 on b may be stuck: still running when 2 ranks had given up on a peer");
  EXPECT_EQ(verdict.cause.rank, 2);
}

TEST(Blame, OfTwoRanksTheOneThatTimedOutIsTheVictim) {
  Blame blame;
  blame.rank_ended({.rank = 0, .wait_status = 1 << 8, .last_errors = "Timed out waiting 4000ms for recv"}, "a");
  blame.rank_ended({.rank = 1, .wait_status = SIGTERM, .after_stop = true}, "a");
  EXPECT_EQ(blame.verdict().cause.rank, 1);
}

}  // namespace
}  // namespace dlrun
