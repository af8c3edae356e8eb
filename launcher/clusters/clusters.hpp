// The kinds of place. Each function returns nothing if we are not in its kind.
#pragma once

#include <optional>

#include "dlrun/cluster.hpp"

namespace dlrun::clusters {

std::optional<Cluster> detect_given_hosts(const ClusterQuery& query);
std::optional<Cluster> detect_standalone(const ClusterQuery& query);
std::optional<Cluster> detect_given_endpoint(const ClusterQuery& query);
std::optional<Cluster> detect_pbs(const ClusterQuery& query);
std::optional<Cluster> detect_grid_engine(const ClusterQuery& query);
std::optional<Cluster> detect_lsf(const ClusterQuery& query);
std::optional<Cluster> detect_node_by_node(const ClusterQuery& query);

Cluster this_machine(const ClusterQuery& query);

}  // namespace dlrun::clusters
