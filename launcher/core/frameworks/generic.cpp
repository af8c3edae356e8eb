// Ranks and a master, with no framework's extras.
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {

Job generic_layout(Request request) {
  Job job{std::move(request)};
  for (const auto& node : job.nodes) job.world_size += node.rank_count;
  return job;
}

FrameworkVariables generic_environment(const Job& job, const Rank& rank) {
  return {.identity = {
              {"RANK", std::to_string(rank.global)},
              {"WORLD_SIZE", std::to_string(job.world_size)},
              {"LOCAL_RANK", std::to_string(rank.local)},
              {"LOCAL_WORLD_SIZE", std::to_string(job.nodes.at(rank.node).rank_count)},
              {"NODE_RANK", std::to_string(rank.node)},
              {"MASTER_ADDR", job.master.address},
              {"MASTER_PORT", std::to_string(job.master.port)},
          }};
}

EndRule ends_with_rank_0() {
  return {.must_finish = [](const Job& /*job*/, const Rank& rank) { return rank.global == 0; },
          .excuses_lost_connections = true};
}

constinit const Framework kGeneric{"generic", generic_layout, generic_environment};

}  // namespace dlrun::frameworks
