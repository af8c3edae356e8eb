// Predicts, for --dry-run, the agents that would join a run. It contacts none of their hosts.
#pragma once

#include <vector>

#include "supervise/coordinator/roster.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

struct PredictedNode {
  AgentPlace place;
  bool is_here = false;
  std::optional<int> gpus;  // Another node's, where Slurm has said how many the job holds there.
  Member member;            // Its addresses are host names, where only a connection would tell the numbers.
};

// A node that we know nothing about is taken to be like this one.
std::vector<PredictedNode> predict_nodes(const Launch& launch, const Cluster& cluster);

}  // namespace dlrun
