#include "dlrun/diagnosis/slow_ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/collectives.hpp"
#include "dlrun/diagnosis/stacks.hpp"

namespace dlrun {
namespace {

// The samples are cut into blocks, and a rank is slow only if its lead stands out from how the blocks differ.
constexpr std::size_t kBlocks = 20;
constexpr std::size_t kFewestSamples = 5 * kBlocks;
constexpr double kLeastStandardErrors = 3.5;
constexpr double kLeastExcess = 0.035;

// Ranks do the same work if so much of their busy time is in the same functions.
constexpr double kLeastOverlap = 0.5;

using Function = std::pair<std::string, std::string>;  // Its name, and its file.

// All figures are shares of the time sampled.
struct Workload {
  const RankEvidence* rank = nullptr;
  std::array<double, kBlocks> busy{};
  std::map<Function, double> functions;  // While busy.
  bool is_pipeline_stage = false;
};

std::optional<Workload> read_workload(const RankEvidence& rank) {
  const Samples& samples = rank.samples;
  const std::size_t count = samples.order.size() / kBlocks * kBlocks;
  if (count < kFewestSamples || samples.in_collective.size() < count) return std::nullopt;
  Workload load{&rank};
  std::vector<double> busy_in(samples.stacks.size());
  std::vector<bool> waits;
  waits.reserve(samples.stacks.size());
  for (const Stack& stack : samples.stacks) {
    waits.push_back(stack.empty() || waits_for_peer(stack));
    load.is_pipeline_stage |= sends_or_receives(stack);
  }
  const double share = 1.0 / static_cast<double>(count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto stack = static_cast<std::size_t>(samples.order[i]);
    if (stack >= waits.size() || waits[stack] || samples.in_collective[i] == '1') continue;
    load.busy.at(i * kBlocks / count) += share * kBlocks;
    busy_in[stack] += share;
  }
  for (std::size_t i = 0; i < busy_in.size(); ++i) {
    if (busy_in[i] == 0) continue;
    const StackFrame& frame = own_frame(samples.stacks[i]);
    load.functions[{frame.function, frame.file}] += busy_in[i];
  }
  return load;
}

double mean_of(const std::array<double, kBlocks>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / kBlocks;
}

// The lower one, so that of two ranks the faster is the measure.
const Workload* median_of(std::vector<const Workload*> loads) {
  const auto middle = loads.begin() + (std::ssize(loads) - 1) / 2;
  std::ranges::nth_element(loads, middle, {}, [](const Workload* load) { return mean_of(load->busy); });
  return *middle;
}

struct Lead {
  double excess = 0;
  std::string text;
};

std::optional<Lead> find_lead(const Workload& load, const Workload& usual, std::size_t peers) {
  std::array<double, kBlocks> leads{};
  for (std::size_t i = 0; i < kBlocks; ++i) leads.at(i) = load.busy.at(i) - usual.busy.at(i);
  const double lead = mean_of(leads);
  const double usually_busy = mean_of(usual.busy);
  double squares = 0;
  for (const double each : leads) squares += (each - lead) * (each - lead);
  const double standard_error = std::sqrt(squares / (kBlocks - 1) / kBlocks);
  if (usually_busy == 0 || lead < kLeastExcess || lead < kLeastStandardErrors * standard_error) return std::nullopt;

  double overlap = 0;
  std::pair<double, const Function*> most{};
  for (const auto& [function, share] : load.functions) {
    const double usual_share = usual.functions.contains(function) ? usual.functions.at(function) : 0;
    overlap += std::min(share, usual_share);
    if (share - usual_share > most.first) most = {share - usual_share, &function};
  }
  if (overlap < kLeastOverlap * usually_busy || most.second == nullptr) return std::nullopt;
  const auto& [name, file] = *most.second;
  return Lead{
      lead,
      printable(fmt::format(
          "is {:.0f}% slower than its {}, most of all in {:.100} ({:.100}); they lose {:.0f}% of their time to it",
          100 * lead / usually_busy, peers == 1 ? "peer" : "peers", name, base_name(file), 100 * lead))};
}

// Stages of a pipeline may share a group too, but they differ in what else they call.
std::set<Collective> calls_of(const RankEvidence& rank) {
  std::set<Collective> calls;
  for (const GroupRecord& record : rank.groups) calls.insert(record.kinds.begin(), record.kinds.end());
  return calls;
}

// The members that may be compared. A group that was not used while we watched has not made them wait.
std::vector<const Workload*> find_peers(const ProcessGroup& group, const std::map<const RankEvidence*, Workload>& loads,
                                        bool is_pipeline, int world_size) {
  std::vector<const Workload*> peers;
  if (is_pipeline && std::ssize(group.members) >= world_size) return peers;
  for (const auto& [rank, record] : group.members) {
    const auto watched_ms = std::ssize(rank->samples.order) * rank->samples.interval_us / 1000;
    if (!loads.contains(rank) || record->queued == 0 || record->age_ms > watched_ms) continue;
    if (is_pipeline && calls_of(*rank) != calls_of(*group.members[0].rank)) return {};
    peers.push_back(&loads.at(rank));
  }
  return peers;
}

}  // namespace

SlowRanks find_slow_ranks(const JobEvidence& job) {
  std::map<const RankEvidence*, Workload> loads;
  bool is_pipeline = false;
  for (const RankEvidence& rank : job.ranks) {
    auto load = read_workload(rank);
    if (!load) continue;
    is_pipeline |= load->is_pipeline_stage;
    loads.emplace(&rank, *std::move(load));
  }
  std::set<const RankEvidence*> compared;
  std::map<const RankEvidence*, Lead> leads;
  for (const ProcessGroup& group : line_up(job.ranks)) {
    const auto peers = find_peers(group, loads, is_pipeline, job.world_size);
    if (peers.size() < 2) continue;
    const Workload& usual = *median_of(peers);
    for (const Workload* load : peers) {
      compared.insert(load->rank);
      if (auto lead = find_lead(*load, usual, peers.size() - 1)) leads.emplace(load->rank, *std::move(lead));
    }
  }
  SlowRanks slow{.compared = static_cast<int>(compared.size())};
  for (const auto& [rank, lead] : leads) slow.suspects.push_back({rank, Suspect::Kind::kSlow, lead.text});
  std::ranges::sort(slow.suspects, {},
                    [&](const Suspect& one) { return std::pair(-leads[one.rank].excess, one.rank->rank); });
  return slow;
}

}  // namespace dlrun
