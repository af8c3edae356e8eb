// Works out from SLURM_CPU_BIND_* how Slurm binds a node's tasks, so that an agent can bind its ranks the same way.
#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/machine.hpp"

namespace dlrun::slurm {
namespace {

std::vector<int> bits_of(std::string_view mask) {
  std::vector<int> numbers;
  int first = 0;
  for (auto digit = mask.rbegin(); digit != mask.rend() && std::isxdigit(*digit) != 0; ++digit, first += 4) {
    const int bits = std::stoi(std::string(1, *digit), nullptr, 16);
    for (int bit = 0; bit < 4; ++bit) {
      if ((bits >> bit & 1) != 0) numbers.push_back(first + bit);
    }
  }
  return numbers;
}

int map_entry(std::string_view entry) {
  const auto number = std::strtoul(std::string(entry).c_str(), nullptr, entry.starts_with("0x") ? 16 : 10);
  return static_cast<int>(std::min<unsigned long>(number, kMaxCpu));
}

std::vector<int> node_list(const std::string& file) {
  return parse_ranges(file_text("/sys/devices/system/node/" + file), kMaxCpu).value_or(std::vector<int>());
}

std::vector<int> cpus_of_numa_nodes(const std::vector<int>& nodes) {
  std::vector<int> cpus;
  for (const int node : nodes) add_to(cpus, node_list(fmt::format("node{}/cpulist", node)));
  return cpus;
}

}  // namespace

// The type is mask_, map_ or rank, of CPUs or of NUMA nodes ("ldom"). Slurm turns all other kinds into masks.
std::vector<std::vector<int>> cpus_by_task(const Environment& environment, int task_count) {
  const std::string type = lookup(environment, "SLURM_CPU_BIND_TYPE").value_or("");
  const std::string list = lookup(environment, "SLURM_CPU_BIND_LIST").value_or("");
  const bool names_numa_nodes = type.find("_ldom") != std::string::npos;
  std::vector<std::vector<int>> tasks;
  for (const auto entry : split(list, ',')) {
    if (type.starts_with("mask_")) tasks.push_back(bits_of(entry));
    if (type.starts_with("map_")) tasks.push_back({map_entry(entry)});
  }
  if (type.starts_with("rank")) {
    const auto all = names_numa_nodes
                         ? std::ssize(node_list("online"))
                         : parse_number(lookup(environment, "SLURM_CPUS_ON_NODE").value_or("")).value_or(0);
    for (int task = 0; task < task_count && task < all; ++task) tasks.push_back({task});
  }
  if (names_numa_nodes) std::ranges::transform(tasks, tasks.begin(), cpus_of_numa_nodes);
  // A site without task/affinity may pass the variables on, but binds nothing.
  const auto own = own_cpus();
  if (!tasks.empty() && common(own, tasks[0]) != own) tasks.clear();
  return tasks;
}

}  // namespace dlrun::slurm
