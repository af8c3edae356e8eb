#include "dlrun/frameworks/peers.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::frameworks {

std::string endpoint_of(const Job& job, const Rank& rank) {
  const Node& node = job.nodes.at(rank.node);
  return format_endpoint(node.address, node.ports.at(rank.local));
}

void require_blocks(const Request& request) {
  if (request.in_blocks) return;
  throw usage_error(
      "{} needs each node's ranks to be consecutive; give srun --distribution=block, or mpirun --map-by slot",
      request.options.framework);
}

RoleCounts role_counts(const Options& options, int chiefs) {
  return {chiefs, options.servers.value_or(1), options.trainers.value_or(1)};
}

void check_role_counts(const Request& request, RoleCounts counts) {
  const Options& options = request.options;
  for (const Node& node : request.nodes) {
    const int chiefs = &node == &request.nodes.front() ? counts.chiefs : 0;
    if (node.rank_count == chiefs + counts.per_node()) continue;
    throw usage_error(
        "{} would run {}, but {} needs {} there: {}{} and {}; leave the count of ranks out (under mpirun, start one "
        "process on each host), or give {} and {} to match it",
        node.host, counted(node.rank_count, "rank"), options.framework, chiefs + counts.per_node(),
        chiefs > 0 ? "the chief, " : "", counted(counts.servers, "server"), counted(counts.trainers, "trainer"),
        options.flag("servers"), options.flag("trainers"));
  }
}

Roles deal_roles(const Job& job, const Rank& rank, RoleCounts counts) {
  Roles roles;
  for (int node = 0; node < std::ssize(job.nodes); ++node) {
    const int chiefs = node == 0 ? counts.chiefs : 0;
    for (int local = 0; local < job.nodes[node].rank_count; ++local) {
      Role role = local < chiefs + counts.servers ? Role::kServer : Role::kTrainer;
      if (local < chiefs) role = Role::kChief;
      auto& others = role == Role::kServer ? roles.servers : roles.trainers;
      auto& peers = role == Role::kChief ? roles.chiefs : others;
      if (node == rank.node && local == rank.local) {
        roles.own = role;
        roles.own_index = static_cast<int>(peers.size());
      }
      peers.push_back(endpoint_of(job, {.local = local, .node = node}));
    }
  }
  return roles;
}

}  // namespace dlrun::frameworks
