#include "dlrun/placement/explain.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr int kMostUnfoldedRanks = 32;

std::string format_row(std::array<std::string, 7> cells) {
  for (auto& cell : cells) {
    if (cell.empty()) cell = "-";
  }
  return fmt::format("dlrun: {:<9} {:<16} {:<4} {:<13} {:<28} {:<5} {}\n", cells[0], cells[1], cells[2], cells[3],
                     cells[4], cells[5], cells[6]);
}

// A cell has room for only so many.
std::string list_or_count(const std::set<std::string>& names, std::size_t most, std::string_view noun) {
  return names.size() > most ? counted(names.size(), noun) : join({names.begin(), names.end()}, ",");
}

// What these ranks of one node have together.
std::string row_of(const Job& job, const std::vector<PlacedRank>& ranks) {
  std::vector<int> numbers;
  std::vector<int> gpus;
  std::vector<int> cpus;
  std::vector<int> numa;
  std::set<std::string> addresses;
  std::set<std::string> nics;
  for (const auto& [rank, placement] : ranks) {
    add_to(numbers, {rank.global});
    for (const Gpu& gpu : placement.gpus) add_to(gpus, {gpu.index});
    for (const auto& address : placement.gpu_addresses()) addresses.insert(address);
    add_to(cpus, placement.cpus);
    add_to(numa, placement.numa);
    nics.insert(placement.nics.begin(), placement.nics.end());
  }
  return format_row({format_ranges(numbers), job.nodes.at(ranks[0].rank.node).host, format_ranges(gpus),
                     list_or_count(addresses, 1, "GPU"), format_ranges(cpus), format_ranges(numa),
                     list_or_count(nics, 4, "adapter")});
}

}  // namespace

// Nodes tend to be alike, so in a folded table the first stands for them all, and each other gets one row.
std::string explain_ranks(const Job& job, const std::vector<PlacedRank>& ranks) {
  if (ranks.empty()) return "";
  const bool is_first = std::any_of(ranks.begin(), ranks.end(), [](const auto& r) { return r.rank.global == 0; });
  if (!is_first && job.world_size > kMostUnfoldedRanks) return row_of(job, ranks);
  std::string table = is_first ? format_row({"RANK", "HOST", "GPU", "PCI", "CPUS", "NUMA", "NIC"}) : "";
  const auto rest = ranks.begin() + std::min<std::ptrdiff_t>(std::ssize(ranks), kMostUnfoldedRanks);
  for (auto rank = ranks.begin(); rank != rest; ++rank) table += row_of(job, {*rank});
  if (rest != ranks.end()) table += row_of(job, {rest, ranks.end()});
  return table;
}

}  // namespace dlrun
