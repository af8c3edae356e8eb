// This machine alone.
#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"

namespace dlrun::clusters {

Cluster this_machine(const ClusterQuery& query) {
  if (query.nnodes && query.nnodes->max > 1) {
    throw usage_error(
        "--nnodes asks for {} nodes, but nothing says where the others are; give --hosts or --hostfile, or run this "
        "on each node with --rdzv-endpoint=HOST:PORT",
        query.nnodes->max);
  }
  if (query.node_rank.value_or(0) > 0) {
    throw usage_error("--node-rank={} is outside a job of one node; give --nnodes", *query.node_rank);
  }
  return {.description = "this machine alone", .job_id = query.rdzv_id};
}

std::optional<Cluster> detect_standalone(const ClusterQuery& query) {
  if (query.standalone && query.nnodes && query.nnodes->min > 1) {
    throw usage_error("--standalone means one node, but --nnodes asks for {}; leave one of them out",
                      query.nnodes->min);
  }
  if (!query.standalone) return std::nullopt;
  return this_machine({.rdzv_id = query.rdzv_id});
}

}  // namespace dlrun::clusters
