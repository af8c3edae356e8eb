// Lets runs that are started side by side in one allocation take different GPUs.
//
// Slurm cannot do it for us: our steps overlap, so that they can run beside a shell's, and a run on the script's own
// node is no step at all. So each run names its GPUs in abstract sockets on the host where it was typed. Those go when
// the run does, however it ends.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"

namespace dlrun::slurm {

struct GpuClaim {
  std::vector<Host> hosts;                       // In the job's order.
  std::map<std::string, std::vector<int>> gpus;  // By their place among the job's, where they are not a host's first.
  std::vector<std::string> notices;
  std::shared_ptr<std::vector<FileDescriptor>> sockets;
};

// Chooses `count` of the `candidates`, which are in the order of preference.
GpuClaim claim_gpus(const ClusterQuery& query, const std::vector<Host>& candidates, int count);

// Has the run, which is on the claim's hosts, hold the claim and use its GPUs.
void adopt_claim(GpuClaim claim, const Environment& environment, Cluster& cluster);

// Both, for a run in a job's script or shell whose flags keep it on this node. Does nothing for any other.
void claim_own_node(const ClusterQuery& query, Cluster& cluster);

// In an agent of our own step: hides the GPUs that its run has not claimed.
void apply_claimed_gpus(Environment& environment);

}  // namespace dlrun::slurm
