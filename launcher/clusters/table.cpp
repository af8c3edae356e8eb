#include <array>

#include "clusters/detectors.hpp"
#include "clusters/slurm/gpu_claims.hpp"

namespace dlrun {

Cluster find_cluster(const ClusterQuery& query) {
  // What the user typed comes first, then the innermost of whatever started us.
  constexpr std::array kDetectors{
      clusters::detect_hand_over,
      clusters::detect_given_hosts,  // Refuses the next two beside it.
      clusters::detect_standalone,
      clusters::detect_etcd,
      clusters::detect_given_endpoint,
      clusters::detect_torchrun_variables,
      clusters::detect_mpirun,
      clusters::detect_slurm,
      clusters::detect_pbs,
      clusters::detect_grid_engine,
      clusters::detect_lsf,
      clusters::detect_kubernetes,
      clusters::detect_node_by_node,
  };
  std::optional<Cluster> cluster;
  for (const auto detect : kDetectors) {
    if (!cluster) cluster = detect(query);
  }
  if (!cluster) cluster = clusters::this_machine(query);
  slurm::claim_own_node(query, *cluster);
  return *std::move(cluster);
}

}  // namespace dlrun
