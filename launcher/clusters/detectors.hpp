// The kinds of place. Each function returns nothing if we are not in its kind.
#pragma once

#include <optional>

#include "clusters/cluster.hpp"

namespace dlrun::clusters {

std::optional<Cluster> detect_hand_over(const ClusterQuery& query);
std::optional<Cluster> detect_given_hosts(const ClusterQuery& query);
std::optional<Cluster> detect_standalone(const ClusterQuery& query);
std::optional<Cluster> detect_etcd(const ClusterQuery& query);
std::optional<Cluster> detect_given_endpoint(const ClusterQuery& query);
std::optional<Cluster> detect_torchrun_variables(const ClusterQuery& query);
std::optional<Cluster> detect_mpirun(const ClusterQuery& query);
std::optional<Cluster> detect_slurm(const ClusterQuery& query);
std::optional<Cluster> detect_pbs(const ClusterQuery& query);
std::optional<Cluster> detect_grid_engine(const ClusterQuery& query);
std::optional<Cluster> detect_lsf(const ClusterQuery& query);
std::optional<Cluster> detect_kubernetes(const ClusterQuery& query);
std::optional<Cluster> detect_node_by_node(const ClusterQuery& query);

Cluster this_machine(const ClusterQuery& query);

// The starters that give each of their processes a number.
bool has_torchrun_variables(const Environment& environment);
bool is_under_mpirun(const Environment& environment);
bool is_indexed_pod(const Environment& environment);

inline bool asks_for_several_ranks(const ClusterQuery& query) {
  return !query.nproc_per_node.empty() && query.nproc_per_node != "1";
}

// Throws if --node-rank is outside the job.
void check_node_rank(const ClusterQuery& query, NodeRange nodes);

// With --rdzv-endpoint, that is where they meet, whatever other way `rendezvous` has.
void meet_at_any_given_endpoint(Rendezvous& rendezvous, const ClusterQuery& query);

// The CPUs of the nearest ancestor that began without `variable`. None unless they are more than our own.
std::vector<int> wider_cpus_of_starter(std::string_view variable);

// Pod 0's full name, from that of pod `index`. Nothing if the pod has no subdomain.
std::optional<std::string> name_first_pod(std::string_view host, int index, std::string_view hosts_file);

}  // namespace dlrun::clusters
