#include "dlrun/peer_lists.hpp"

#include "dlrun/rank_plan.hpp"

namespace dlrun {

void check_peer_lists(const Framework& framework, Request request) {
  for (Node& node : request.nodes) node.ports.assign(node.rank_count, request.options.port_range.last);
  const Job job = framework.layout(std::move(request));  // It may object to an address.
  plan_rank(framework, job, Rank(), RankSite(), Environment());
}

}  // namespace dlrun
