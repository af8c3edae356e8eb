#include "supervise/coordinator/roster.hpp"

#include "checks.hpp"

namespace dlrun {
namespace {

TEST(Roster, AgentsOfSingleRanksFormNodesByHost) {
  Roster roster({.agents = {3, 3}});
  const std::array hosts{"b", "a", "b"};
  for (int rank = 2; rank >= 0; --rank) {
    ASSERT_FALSE(roster.admit(
        rank, {{.min_agents = 3, .max_agents = 3, .index = rank, .one_rank = true, .host = hosts.at(rank)}}));
  }
  const Assignment assignment = roster.assign();
  EXPECT_EQ(assignment.nodes.at(0).rank_count, 2);
  EXPECT_EQ(assignment.participants.at(2).node, 0);
  EXPECT_EQ(assignment.participants.at(2).first_local_rank, 1);
  EXPECT_EQ(assignment.participants.at(1).node, 1);
}

}  // namespace
}  // namespace dlrun
