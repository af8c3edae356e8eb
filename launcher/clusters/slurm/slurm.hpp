// What the files that run dlrun under Slurm share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"

namespace dlrun::slurm {

// Tells the agents of our own step each node's rank count, folded. 0 leaves it to the node.
inline constexpr const char* kRanksByNode = "SLURM_DL_RANKS_BY_NODE";

// dlrun is the command of a batch script or of a shell, and may use these nodes of the job.
Cluster in_allocation(const ClusterQuery& query, const std::string& node_list);

// In a node's first task: the CPUs to which Slurm binds the node's tasks, which take them in turn. None if it binds
// none.
std::vector<std::vector<int>> cpus_by_task(const Environment& environment, int task_count);

// Each node's GPUs in this job, from scontrol.
std::map<std::string, int> ask_job_gpus(const std::string& job_id);

// The site's KillWait. Nothing where scontrol does not say, as in a container.
std::optional<Duration> ask_kill_wait();

// The node's name if that resolves, or else its NodeAddr from scontrol.
std::string reachable_name(const std::string& node);

}  // namespace dlrun::slurm
