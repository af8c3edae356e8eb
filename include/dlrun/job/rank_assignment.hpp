// Numbers a job's nodes and local ranks. The plugin, the coordinator and --dry-run all do so here.
#pragma once

#include <string>
#include <vector>

#include "dlrun/job/job.hpp"

namespace dlrun {

// Consecutive ranks on one host: those of one agent, or a run of Slurm's tasks.
struct RankBlock {
  std::string host;
  int rank_count = 0;
  std::string node_key;  // Blocks with the same key form one node. With none, the block is a node of its own.
};

struct AssignedBlock {
  int node = 0;
  int first_rank = 0;
  int first_local_rank = 0;
  int rank_count = 0;
};

struct RankAssignment {
  std::vector<Node> nodes;            // Ordered by their lowest rank.
  std::vector<AssignedBlock> blocks;  // One for each block given.
  bool in_blocks = true;              // Each node's ranks are consecutive.
};

// `blocks` are in the order of ranks.
RankAssignment assign_ranks(const std::vector<RankBlock>& blocks);

}  // namespace dlrun
