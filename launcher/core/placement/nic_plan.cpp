// Finds each GPU's adapters: those below the lowest bridge that it shares with any, or else on the nearest NUMA node.
#include "dlrun/placement/nic_plan.hpp"

#include <algorithm>
#include <map>

#include "dlrun/placement/core_plan.hpp"

namespace dlrun {
namespace {

std::ptrdiff_t shared_bridges(const PciDevice& a, const PciDevice& b) {
  return std::mismatch(a.bridges.begin(), a.bridges.end(), b.bridges.begin(), b.bridges.end()).first -
         a.bridges.begin();
}

}  // namespace

std::vector<std::vector<std::string>> plan_nics(const Machine& machine, const std::vector<const PciDevice*>& gpus) {
  std::vector<std::vector<int>> nic_nodes;
  nic_nodes.reserve(machine.nics.size());
  for (const PciDevice& nic : machine.nics) nic_nodes.push_back(numa_nodes_of(machine, nic.cpus));

  std::map<std::vector<std::string>, std::vector<std::size_t>> users_of;
  for (std::size_t user = 0; user < gpus.size() && !machine.nics.empty(); ++user) {
    const auto nodes = numa_nodes_of(machine, gpus[user]->cpus);
    std::map<std::pair<std::ptrdiff_t, int>, std::vector<std::string>> by_distance;
    for (std::size_t i = 0; i < machine.nics.size(); ++i) {
      const PciDevice& nic = machine.nics[i];
      by_distance[{-shared_bridges(*gpus[user], nic), numa_distance(machine, nodes, nic_nodes[i])}].push_back(nic.name);
    }
    users_of[by_distance.begin()->second].push_back(user);
  }

  std::vector<std::vector<std::string>> plan(gpus.size());
  for (const auto& [nics, users] : users_of) {
    for (std::ptrdiff_t i = 0; i < std::ssize(users); ++i) {
      const auto first = i * std::ssize(nics) / std::ssize(users);
      const auto last = std::max(first + 1, (i + 1) * std::ssize(nics) / std::ssize(users));
      plan[users[i]].assign(nics.begin() + first, nics.begin() + last);
    }
  }
  return plan;
}

}  // namespace dlrun
