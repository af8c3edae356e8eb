// Runs a node of a job that meets through etcd. It holds an election, runs the node under the leader until that leader
// is lost, and then holds the next. Runs in the main process, and gives the Election its clock, console and record.
#pragma once

#include "supervise/coordinator/coordinator.hpp"
#include "supervise/etcd/lease_keeper.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

// Lets a new leader's coordinator go on where the last one stopped.
void continue_from(const ElectionResult& elected, CoordinatorConfig& config);

[[noreturn]] void run_through_etcd(Launch launch, const Cluster& cluster, const AgentPlace& place);

}  // namespace dlrun
