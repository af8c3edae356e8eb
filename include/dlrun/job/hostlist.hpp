// Slurm's notation for lists of hosts ("gpu[01-03,07],login") and for counts per host ("4(x2),3").
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/job.hpp"

namespace dlrun {

inline constexpr std::size_t kMaxHosts = 1 << 20;

// In the order written, with repeats, as `scontrol show hostnames` prints it. Throws a usage error for a malformed
// list or one of more than kMaxHosts names.
std::vector<std::string> expand_hosts(std::string_view list);

// A short list that expands to exactly `hosts`, in the same order.
std::string fold_hosts(const std::vector<std::string>& hosts);

// "4(x2),3" is {4, 4, 3}. Throws if it is malformed.
std::vector<int> expand_counts(std::string_view list);
std::string fold_counts(const std::vector<int>& counts);

struct FoldedNodes {
  std::string hosts;
  std::string rank_counts;
};

FoldedNodes fold_nodes(const std::vector<Node>& nodes);

// Throws if the two lists are malformed or differ in length.
std::vector<Node> expand_nodes(std::string_view hosts, std::string_view rank_counts);

}  // namespace dlrun
