// Shares out cores. Ranks with the same home form a group, and:
//
//   1. each core goes to the group nearest to it, and evenly where several are equally near;
//   2. a group that is left with too few takes the cores that others miss least;
//   3. each group deals its cores to its ranks, the nearest first, so that every rank gets some of those.
#include "dlrun/placement/core_plan.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <tuple>

#include "dlrun/base/number_set.hpp"

namespace dlrun {
namespace {

constexpr int kAttached = 0;
constexpr int kSameNumaNode = 1;

using Indexes = std::vector<std::size_t>;

// A group or a rank, as it collects cores.
struct Holder {
  std::size_t heads = 1;
  Indexes cores;

  bool is_poorer_than(const Holder& other) const { return cores.size() * other.heads < other.cores.size() * heads; }
};

struct Group : Holder {
  Indexes ranks;
  std::vector<int> distances;  // To each core.

  int nearest() const { return *std::min_element(distances.begin(), distances.end()); }
};

std::vector<Core> granted_cores(const Machine& machine, const std::vector<int>& granted) {
  std::vector<Core> cores;
  for (const Core& core : machine.cores) {
    if (auto cpus = common(core.cpus, granted); !cpus.empty()) cores.push_back({std::move(cpus), core.numa});
  }
  return cores;
}

std::vector<Core> split_into_threads(const std::vector<Core>& cores) {
  std::vector<Core> threads;
  for (const Core& core : cores) {
    for (const int cpu : core.cpus) threads.push_back({{cpu}, core.numa});
  }
  return threads;
}

std::vector<Group> form_groups(const Machine& machine, const std::vector<Core>& cores,
                               const std::vector<std::vector<int>>& homes) {
  std::vector<Group> groups;
  for (std::size_t rank = 0; rank < homes.size(); ++rank) {
    const auto& home = homes[rank];
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& g) { return homes[g.ranks[0]] == home; });
    if (group == groups.end()) {
      group = groups.emplace(groups.end());
      const auto nodes = numa_nodes_of(machine, home);
      // A group that is at home anywhere must not take the cores that others depend on.
      const bool is_anywhere = nodes.empty() || nodes.size() == machine.numa_distances.size();
      for (const Core& core : cores) {
        const int distance = kSameNumaNode + (is_anywhere ? 0 : numa_distance(machine, nodes, {core.numa}));
        const bool is_attached = holds(home, core.cpus[0]) && (!is_anywhere || nodes.size() == 1);
        group->distances.push_back(is_attached ? kAttached : distance);
      }
    }
    group->ranks.push_back(rank);
    group->heads = group->ranks.size();
  }
  return groups;
}

// The poorest draws each core. They are then handed over in runs, so that a holder's cores share their caches.
void deal(const Indexes& cores, const std::vector<Holder*>& holders) {
  Indexes had;
  for (const Holder* holder : holders) had.push_back(holder->cores.size());
  const auto poorer = [](const Holder* a, const Holder* b) { return a->is_poorer_than(*b); };
  for (const std::size_t core : cores)
    (*std::min_element(holders.begin(), holders.end(), poorer))->cores.push_back(core);
  auto next = cores.begin();
  for (std::size_t i = 0; i < holders.size(); ++i) {
    for (std::size_t place = had[i]; place < holders[i]->cores.size(); ++place) holders[i]->cores[place] = *next++;
  }
}

int least_distance(const std::vector<Group>& groups, std::size_t core) {
  int least = INT_MAX;
  for (const Group& group : groups) least = std::min(least, group.distances[core]);
  return least;
}

void give_to_nearest(std::vector<Group>& groups, std::size_t core_count) {
  // Cores with fewer claimants go first, so that the contested ones can even things out.
  std::map<std::tuple<int, std::size_t, std::vector<Holder*>>, Indexes> batches;
  for (std::size_t core = 0; core < core_count; ++core) {
    const int least = least_distance(groups, core);
    std::vector<Holder*> claimants;
    for (Group& group : groups) {
      if (group.distances[core] == least) claimants.push_back(&group);
    }
    batches[{least, claimants.size(), claimants}].push_back(core);
  }
  for (const auto& [claim, cores] : batches) deal(cores, std::get<2>(claim));
}

// Ranks advance in step, so a starved one slows them all. Half of an even share is the most that nearness may cost,
// and a group with no attached core gets a whole one.
std::size_t fewest_cores(const Group& group, std::size_t even_share) {
  return group.heads * (group.nearest() > kAttached ? even_share : (even_share + 1) / 2);
}

void rebalance_cores(std::vector<Group>& groups, std::size_t even_share) {
  for (Group& taker : groups) {
    while (taker.cores.size() < fewest_cores(taker, even_share)) {
      // The sum of the minimums is at most the number of cores, so some group has one to spare.
      std::vector<std::tuple<int, int, double, std::size_t, Group*>> offers;
      for (Group& giver : groups) {
        if (giver.cores.size() <= fewest_cores(giver, even_share)) continue;
        const double wealth = static_cast<double>(giver.cores.size()) / static_cast<double>(giver.heads);
        for (const std::size_t core : giver.cores) {
          offers.emplace_back(giver.distances[core] - taker.distances[core], giver.distances[core], wealth, core,
                              &giver);
        }
      }
      const auto [gain, distance, wealth, core, giver] = *std::max_element(offers.begin(), offers.end());
      std::erase(giver->cores, core);
      taker.cores.push_back(core);
    }
  }
}

std::vector<Holder> deal_within(Group& group) {
  std::sort(group.cores.begin(), group.cores.end());
  std::map<int, Indexes> by_distance;
  for (const std::size_t core : group.cores) by_distance[group.distances[core]].push_back(core);
  std::vector<Holder> ranks(group.heads);
  std::vector<Holder*> holders(group.heads);
  std::iota(holders.begin(), holders.end(), ranks.data());
  for (const auto& [distance, cores] : by_distance) deal(cores, holders);
  return ranks;
}

// With too few to go round, the kernel's scheduler shares better than any fixed plan.
std::vector<Holder> share_within(const Group& group, const std::vector<Group>& groups) {
  const int reach = std::max(group.nearest(), kSameNumaNode);
  Holder all;
  for (std::size_t core = 0; core < group.distances.size(); ++core) {
    if (group.distances[core] <= std::max(reach, least_distance(groups, core))) all.cores.push_back(core);
  }
  return std::vector<Holder>(group.heads, all);
}

}  // namespace

CorePlan plan_cores(const Machine& machine, const std::vector<int>& granted,
                    const std::vector<std::vector<int>>& homes) {
  CorePlan plan{.cpus = std::vector<std::vector<int>>(homes.size())};
  std::vector<Core> cores = granted_cores(machine, granted);
  if (cores.empty() || homes.empty()) return plan;
  if (cores.size() < homes.size()) {
    cores = split_into_threads(cores);
    plan.unit = cores.size() < homes.size() ? CorePlan::Unit::kShared : CorePlan::Unit::kThreads;
  }
  const bool is_shared = plan.unit == CorePlan::Unit::kShared;
  std::vector<Group> groups = form_groups(machine, cores, homes);
  if (!is_shared) {
    give_to_nearest(groups, cores.size());
    rebalance_cores(groups, cores.size() / homes.size());
  }
  for (Group& group : groups) {
    const auto shares = is_shared ? share_within(group, groups) : deal_within(group);
    for (std::size_t i = 0; i < group.heads; ++i) {
      bool is_near = false;
      for (const std::size_t core : shares[i].cores) {
        add_to(plan.cpus[group.ranks[i]], cores[core].cpus);
        is_near = is_near || group.distances[core] <= kSameNumaNode;
      }
      if (!is_near) add_to(plan.far_ranks, {static_cast<int>(group.ranks[i])});
    }
  }
  return plan;
}

std::vector<int> all_cpus(const Machine& machine) {
  std::vector<int> cpus;
  for (const Core& core : machine.cores) add_to(cpus, core.cpus);
  return cpus;
}

std::vector<int> numa_nodes_of(const Machine& machine, const std::vector<int>& cpus) {
  std::vector<int> nodes;
  for (const Core& core : machine.cores) {
    const auto is_listed = [&](int cpu) { return holds(cpus, cpu); };
    if (!holds(nodes, core.numa) && std::any_of(core.cpus.begin(), core.cpus.end(), is_listed))
      add_to(nodes, {core.numa});
  }
  return nodes;
}

int numa_distance(const Machine& machine, const std::vector<int>& from, const std::vector<int>& to) {
  int least = INT_MAX;
  for (const int a : from) {
    for (const int b : to) least = std::min(least, machine.numa_distances.at(a).at(b));
  }
  return least;
}

}  // namespace dlrun
