// What the files that run dlrun under Slurm share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"
#include "dlrun/slurm/gpu_account.hpp"

namespace dlrun::slurm {

// Tells the agents of our own step each node's rank count, folded. 0 leaves it to the node.
inline constexpr const char* kRanksByNode = "SLURM_DL_RANKS_BY_NODE";

// Starts the id of a run whose job srun has yet to ask for. The job's own id takes its place once it is known.
inline constexpr std::string_view kJobToCome = "srun-";

// dlrun is the command of a batch script or of a shell, and may use these nodes of the job.
Cluster in_allocation(const ClusterQuery& query, const std::string& node_list);

// In a node's first task: the CPUs to which Slurm binds the node's tasks, which take them in turn. None if it binds
// none.
std::vector<std::vector<int>> cpus_by_task(const Environment& environment, int task_count);

// Tells the agents of our own step which of their GPUs the user has chosen, as NAME=LIST.
inline constexpr const char* kUsersGpuList = "SLURM_DL_GPU_LIST";

// In an agent: puts that list in the place of Slurm's. Returns why not, if it names a GPU that is not the job's.
std::optional<Error> apply_users_gpu_list(Environment& environment);

// The nodes of the step whose task this is. None for a job's script, a shell's command, or what a rank has started.
std::vector<Node> nodes_of_own_step(const Environment& environment);

// This task's place among the step's, unless the user has fixed a master, which is then meant to be the first node.
std::optional<int> order_in_step(const ClusterQuery& query);

// srun's options and the agent's command, for agents that pyxis starts in a container.
std::vector<std::string> enter_container(const ClusterQuery& query, std::vector<std::string>& srun,
                                         std::vector<std::string> agent);

// Whether a file at this absolute path would be lost with the container that we are in.
bool is_lost_with_container(const std::string& path, const Environment& environment);

// From scontrol: the job's nodes with their GPUs, and what it asked for.
Allocation ask_allocation(const std::string& job_id);
std::map<std::string, int> ask_job_gpus(const std::string& job_id);

// For a run that can do without: this job's, or an empty one where there is no scontrol or it fails, which it says
// itself.
Allocation try_to_ask_allocation(const Environment& environment);

// The site's SrunPortRange, if it has one and this is not one of its compute nodes.
std::optional<PortRange> ask_srun_ports(const Environment& environment);

// The site's KillWait. Nothing where scontrol does not say, as in a container.
std::optional<Duration> ask_kill_wait();

// Whether the site has JobFileAppend.
bool appends_output();

// The node's name if that resolves, or else its NodeAddr from scontrol.
std::string reachable_name(const std::string& node);

}  // namespace dlrun::slurm
