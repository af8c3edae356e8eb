#include "checks.hpp"
#include "simulation.hpp"
#include "supervise/line_splitter.hpp"

namespace dlrun {
namespace {

constexpr unsigned kSeeds = 500;

// One verdict, which every node that could hear it has exited with, and no rank left or signalled twice.
void expect_clean_end(const Simulation& job, int exit_code) {
  ASSERT_EQ(job.verdicts.size(), 1U);
  EXPECT_EQ(job.verdicts[0].exit_code, exit_code);
  for (const auto& node : job.nodes) {
    EXPECT_EQ(node.exit_code, node.linked ? exit_code : kExitFailure);
    EXPECT_THAT(node.ranks, IsEmpty());
    EXPECT_LE(std::count_if(node.signals.begin(), node.signals.end(), [](int s) { return s != SIGKILL; }), 1);
  }
}

TEST(Supervisor, NodesKeepTheirOrderHoweverTheyArrive) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Simulation job(seed, 4);
    job.run();
    for (int i = 0; i < 4; ++i) ASSERT_THAT(job.nodes[i].ranks, ElementsAre(Key(2 * i), Key(2 * i + 1))) << seed;
    job.finish_training();
    job.run();
    expect_clean_end(job, 0);
  }
}

TEST(Supervisor, TheCulpritIsBlamedWhoeverIsHeardOfFirst) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Simulation job(seed, 4);
    job.run();
    const int node = job.pick(4);
    job.fail_rank(node);
    job.run();
    expect_clean_end(job, Simulation::kExitCode);
    ASSERT_EQ(job.verdicts.at(0).report.at(0), fmt::format("rank {} on n{} exited with code 42", 2 * node, node))
        << seed;
  }
}

TEST(Supervisor, ALostNodeIsBlamedRatherThanItsPeers) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Simulation job(seed, 3);
    job.run();
    const int node = job.pick(3);
    job.cut_link(node);
    job.run();
    expect_clean_end(job, kExitFailure);
    ASSERT_THAT(job.verdicts.at(0).report.at(0), StartsWith(fmt::format("lost n{0} (node {0})", node))) << seed;
  }
}

TEST(Supervisor, AStopRequestEndsTheJobOnceAllHaveJoined) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Simulation job(seed, 3);
    while (!job.coordinator->has_member(0) || !job.coordinator->has_member(1) || !job.coordinator->has_member(2))
      job.run(1);
    job.run(job.pick(12));
    job.coordinator->request_stop(SIGTERM);
    job.nodes[job.pick(3)].agent.request_stop(SIGTERM);
    job.run();
    expect_clean_end(job, 128 + SIGTERM);
  }
}

TEST(Roster, AgentsOfSingleRanksFormNodesByHost) {
  Roster roster({.agents = {3, 3}});
  const std::array hosts{"b", "a", "b"};
  for (int rank = 2; rank >= 0; --rank) {
    ASSERT_FALSE(roster.admit(
        rank, {{.min_agents = 3, .max_agents = 3, .index = rank, .one_rank = true, .host = hosts.at(rank)}}));
  }
  const Seating seating = roster.seat();
  EXPECT_EQ(seating.nodes.at(0).rank_count, 2);
  EXPECT_EQ(seating.seats.at(2).node, 0);
  EXPECT_EQ(seating.seats.at(2).first_local_rank, 1);
  EXPECT_EQ(seating.seats.at(1).node, 1);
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

TEST(LineSplitter, GivesTheSameLinesHoweverTheBytesAreCut) {
  const std::string text = "one\n\ntwo\r\n\r10%\r20%\nlast";
  std::mt19937 random(1);
  for (unsigned round = 0; round < kSeeds; ++round) {
    LineSplitter splitter("> ");
    std::string shown;
    for (std::string_view rest = text; !rest.empty();) {
      const auto piece = rest.substr(0, 1 + random() % 6);
      const std::string lines = splitter.feed(piece);
      ASSERT_TRUE(lines.empty() || lines.ends_with('\n'));
      shown += lines;
      rest.remove_prefix(piece.size());
    }
    ASSERT_EQ(shown + splitter.finish(), "> one\n> \n> two\r\n\r> 10%\r> 20%\n> last\n");
  }
}

}  // namespace
}  // namespace dlrun
