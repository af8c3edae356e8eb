// The same command on each node, and an etcd through which they elect their coordinator.
#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"

namespace dlrun::clusters {

std::optional<Cluster> detect_etcd(const ClusterQuery& query) {
  if (query.rdzv_backend != "etcd") return std::nullopt;
  if (query.rdzv_endpoint.empty()) {
    throw usage_error("--rdzv-backend=etcd needs etcd's address; give --rdzv-endpoint=HOST[:PORT]");
  }
  if (query.rdzv_endpoint.find_first_of(",/") != std::string::npos) {
    throw usage_error("--rdzv-endpoint takes one address of etcd, with no scheme; give HOST[:PORT]");
  }
  if (query.rdzv_id.empty()) {
    throw usage_error("jobs that share an etcd are told apart by name; give all nodes of this one the same --rdzv-id");
  }
  const NodeRange nodes = query.nnodes.value_or(NodeRange());
  check_node_rank(query, nodes);
  return Cluster{.description = "started node by node, meeting through etcd at " + query.rdzv_endpoint,
                 .job_id = query.rdzv_id,
                 .nodes = nodes,
                 .start = Rendezvous{.place = {.index = query.node_rank}}};
}

}  // namespace dlrun::clusters
