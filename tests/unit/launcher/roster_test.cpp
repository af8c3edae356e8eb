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

std::string hosts_of(const Roster& roster) {
  std::string hosts;
  for (const Node& node : roster.assign().nodes) hosts += node.host;
  return hosts;
}

TEST(Roster, RanksFollowSlurmsOrderAndASpareComesFromTheNearestSwitch) {
  Roster roster({.agents = {5, 5}, .spares = 3});
  const std::array<std::tuple<const char*, int, const char*>, 5> nodes{{{"a", 1, "top.x.x1."},
                                                                        {"b", 0, "top.y.y1."},
                                                                        {"c", 2, "top.z.z1."},
                                                                        {"d", 3, "top.x.x11."},
                                                                        {"e", 4, "top.x.x1."}}};
  for (int index = 0; index < 5; ++index) {
    const auto& [host, order, switches] = nodes.at(index);
    ASSERT_FALSE(roster.admit(
        index,
        {{.min_agents = 5, .max_agents = 5, .index = index, .host = host, .order = order, .switches = switches}}));
  }
  EXPECT_EQ(hosts_of(roster), "ba");
  roster.remove(0);
  EXPECT_EQ(hosts_of(roster), "be");
  roster.mark_unfit(4);
  EXPECT_EQ(hosts_of(roster), "bd");
  roster.remove(1);
  EXPECT_EQ(hosts_of(roster), "cd");
}

}  // namespace
}  // namespace dlrun
