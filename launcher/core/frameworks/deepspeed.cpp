// DeepSpeed: what its own launcher gives a worker. With PyTorch's variables all there, it does not turn to MPI.
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {
namespace {

FrameworkVariables deepspeed_environment(const Job& job, const Rank& rank) {
  FrameworkVariables variables = torch_environment(job, rank);
  variables.identity.insert({
      {"LOCAL_SIZE", std::to_string(job.nodes.at(rank.node).rank_count)},
      {"CROSS_RANK", std::to_string(rank.node)},
      {"CROSS_SIZE", std::to_string(job.nodes.size())},
  });
  // The engine asserts that this equals LOCAL_RANK, which is 0 for a rank that sees only its own GPU.
  variables.unset.emplace_back("OMPI_COMM_WORLD_LOCAL_RANK");
  return variables;
}

}  // namespace

constinit const Framework kDeepSpeed{"deepspeed", generic_layout, deepspeed_environment};

}  // namespace dlrun::frameworks
