#include "dlrun/job/peer_lists.hpp"

#include "dlrun/base/error.hpp"

namespace dlrun {

void check_sizes(const Environment& variables, const Job& job) {
  constexpr std::size_t kMaxEntrySize = 128 << 10;
  for (const auto& [name, value] : variables) {
    if (name.size() + value.size() + 2 <= kMaxEntrySize) continue;
    throw usage_error("{} would take {} bytes for {} ranks, but Linux allows a variable {}; {} cannot run on so many",
                      name, value.size(), job.world_size, kMaxEntrySize, job.options.framework);
  }
}

void check_peer_lists(const Framework& framework, Request request) {
  for (Node& node : request.nodes) node.ports.assign(node.rank_count, request.options.port_range.last);
  const Job job = framework.layout(std::move(request));  // It may object to an address.
  check_sizes(framework.environment(job, Rank()).identity, job);
}

}  // namespace dlrun
