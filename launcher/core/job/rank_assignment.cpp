#include "dlrun/job/rank_assignment.hpp"

#include <map>

namespace dlrun {

RankAssignment assign_ranks(const std::vector<RankBlock>& blocks) {
  RankAssignment assignment;
  std::vector<Node>& nodes = assignment.nodes;
  std::map<std::string, int> node_by_key;
  int next_rank = 0;
  for (const RankBlock& block : blocks) {
    auto node = static_cast<int>(nodes.size());
    if (!block.node_key.empty()) node = node_by_key.emplace(block.node_key, node).first->second;
    if (node == std::ssize(nodes)) nodes.push_back({block.host, 0});
    assignment.in_blocks &= node + 1 == std::ssize(nodes);
    assignment.blocks.push_back({node, next_rank, nodes[node].rank_count, block.rank_count});
    nodes[node].rank_count += block.rank_count;
    next_rank += block.rank_count;
  }
  return assignment;
}

}  // namespace dlrun
