// Finds this process in the cgroup tree, v1 or v2, and reads the limits that Slurm wrote there.
#include "dlrun/placement/granted_resources.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun {
namespace {

// A line of mountinfo is: ID PARENT DEVICE SUBTREE MOUNT_POINT ... - TYPE SOURCE OPTIONS.
std::optional<CpusetCgroup> find_mounted(const std::string& root, std::string_view path, bool is_v2) {
  const std::string mounts = file_text(root + "/proc/self/mountinfo");
  for (const auto line : split(mounts, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() < 10 || words[words.size() - 3] != (is_v2 ? "cgroup2" : "cgroup")) continue;
    if (!is_v2 && !has_word(split(words.back(), ','), "cpuset")) continue;
    const std::string_view subtree = words[3] == "/" ? "" : words[3];
    if (!path.starts_with(subtree)) continue;
    return CpusetCgroup{root + std::string(words[4]) + std::string(path.substr(subtree.size())), is_v2};
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> own_cpus() {
  std::array<cpu_set_t, (kMaxCpu + 1) / CPU_SETSIZE> mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) throw system_failure("read the CPU affinity");
  std::vector<int> cpus;
  for (int cpu = 0; cpu <= kMaxCpu; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

std::vector<int> own_numa_nodes(const std::string& root) {
  int policy = MPOL_DEFAULT;
  ::syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL);
  if (policy != MPOL_DEFAULT) return {};
  const std::string allowed = field(file_text(root + "/proc/self/status"), "Mems_allowed_list:");
  return parse_ranges(allowed, kMaxCpu).value_or(std::vector<int>());
}

std::optional<CpusetCgroup> own_cpuset_cgroup(const std::string& root) {
  const auto cgroup = own_cgroup(root, "cpuset");
  return cgroup ? find_mounted(root, cgroup->path, cgroup->is_v2) : std::nullopt;
}

std::vector<int> step_cgroup_cpus(const std::string& root) {
  const auto cgroup = own_cpuset_cgroup(root);
  const auto start = cgroup ? cgroup->directory.rfind("/step_") : std::string::npos;
  if (!cgroup || start == std::string::npos) return {};
  const std::string step = cgroup->directory.substr(0, cgroup->directory.find('/', start + 1));
  // In v2 slurmstepd sits in step_N/slurm with all the job's CPUs, and the step's limit is on step_N/user. Where the
  // site sets no limit the file is empty, and the effective set is the whole node.
  const std::string limit = step + (cgroup->is_v2 ? "/user/cpuset.cpus" : "/cpuset.cpus");
  std::string cpus = file_text(limit);
  if (cgroup->is_v2 && !cpus.empty()) cpus = file_text(limit + ".effective");
  return parse_ranges(cpus, kMaxCpu).value_or(std::vector<int>());
}

}  // namespace dlrun
