// The system calls for a process's CPUs and memory policy. They need no topology, so hwloc is not involved.
#include "dlrun/placement/affinity.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/placement.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun {
namespace {

constexpr int kPreferredMany = 5;  // MPOL_PREFERRED_MANY, which headers before Linux 5.15 lack.
constexpr std::size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;

using Mask = std::array<unsigned long, (kMaxCpu + 1) / kWordBits>;

Mask to_mask(const std::vector<int>& numbers) {
  Mask mask{};
  for (const int number : numbers) mask.at(number / kWordBits) |= 1UL << (number % kWordBits);
  return mask;
}

void prefer_memory(const std::vector<int>& nodes) {
  const auto call = memory_policy_call(nodes);
  if (::syscall(SYS_set_mempolicy, call[1], &call[3], call[2]) == 0) return;
  // Containers forbid the call, and older kernels prefer only one node. The default policy takes memory beside the
  // CPU that asks, which for a bound rank means the same nodes.
  if (errno == EPERM || errno == ENOSYS || (errno == EINVAL && nodes.size() > 1)) return;
  throw system_failure("prefer the memory of NUMA node " + format_ranges(nodes));
}

}  // namespace

// A preference, unlike MPOL_BIND, spills over when its nodes are full.
std::vector<unsigned long> memory_policy_call(const std::vector<int>& nodes) {
  const int preference = nodes.size() > 1 ? kPreferredMany : MPOL_PREFERRED;
  const auto mode = static_cast<unsigned long>(nodes.empty() ? MPOL_DEFAULT : preference);
  const Mask mask = to_mask(nodes);
  std::vector<unsigned long> call{SYS_set_mempolicy, mode, kMaxCpu + 1UL};
  for (const unsigned long word : mask) call.push_back(word);
  return call;
}

void apply_placement(const Placement& placement) {
  if (!placement.cpus.empty()) {
    const Mask mask = to_mask(placement.cpus);
    if (::syscall(SYS_sched_setaffinity, 0, sizeof mask, mask.data()) != 0) {
      throw system_failure("bind to CPUs " + format_ranges(placement.cpus));
    }
  }
  if (!placement.numa.empty()) prefer_memory(placement.numa);
}

std::optional<std::string> describe_thread_binding(const Environment& environment) {
  const auto binds = lookup(environment, "OMP_PROC_BIND");
  if (binds && lower_case(trim(*binds)) == "false") return std::nullopt;  // It overrules the other two.
  for (const char* name : {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}) {
    if (const auto value = lookup(environment, name)) {
      return fmt::format(
          "{}={} binds each rank's main thread to one core, which its data loaders then share; unless you mean that, "
          "export OMP_PROC_BIND=false",
          name, printable(*value));
    }
  }
  return std::nullopt;
}

}  // namespace dlrun
