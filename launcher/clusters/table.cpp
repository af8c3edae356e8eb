#include <array>

#include "clusters/detectors.hpp"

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
  for (const auto detect : kDetectors) {
    if (auto cluster = detect(query)) return *std::move(cluster);
  }
  return clusters::this_machine(query);
}

}  // namespace dlrun
