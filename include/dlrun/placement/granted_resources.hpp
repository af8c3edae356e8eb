// What the kernel lets this process use. Files are read below `root`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dlrun {

std::vector<int> own_cpus();

// The NUMA nodes that it may take memory from. None if it was given a memory policy, as by numactl, which then stays.
std::vector<int> own_numa_nodes(const std::string& root);

struct CpusetCgroup {
  std::string directory;
  bool is_v2 = false;
};

// Its cgroup in the hierarchy that has, or could have, the cpuset controller.
std::optional<CpusetCgroup> own_cpuset_cgroup(const std::string& root);

// For slurmstepd: the CPUs to which a cgroup confines its step's tasks. None if no cgroup does.
std::vector<int> step_cgroup_cpus(const std::string& root);

}  // namespace dlrun
