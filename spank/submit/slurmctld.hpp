// The few questions that srun puts to slurmctld, once per step. All use of libslurm's changing interface is here.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/job.hpp"
#include "dlrun/job/rank_assignment.hpp"
#include "dlrun/slurm/task_count.hpp"

namespace dlrun::spank {

// The release that the plugin was built for, and so runs in: 2205 for 22.05.
int slurm_release();

struct StepId {
  std::uint32_t job = 0;
  std::uint32_t step = 0;
  std::optional<std::uint32_t> component;  // Of a heterogeneous step in an ordinary job.
};

// Nothing if the controller does not know the job; srun will then say so itself.
std::optional<slurm::Allocation> load_allocation(std::uint32_t job_id);

// The ids of a heterogeneous job's components by their group, given any one of them. None for an ordinary job.
std::map<int, std::uint32_t> load_component_jobs(std::uint32_t job_id);

RankAssignment load_step_layout(const StepId& id);

// None where the site has no MpiParams=ports.
std::vector<int> load_reserved_ports(const StepId& id);

// By name: one node's or, given none, every node's. None where the site hides its nodes from users.
std::map<std::string, std::string> load_node_addrs(std::string name = "");

// These or, given none, all, with the CPUs and GPUs that Slurm knows them to have. None where the site hides them.
std::vector<slurm::AllocatedNode> load_configured_nodes(const std::vector<std::string>& hosts);

struct Partitions {
  std::vector<std::string> hosts;
  bool are_exclusive = false;  // Each gives a job whole nodes.
};

// `names` is the value of --partition, or empty for the default one.
Partitions load_partitions(std::string_view names);

}  // namespace dlrun::spank
