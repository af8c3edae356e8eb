#include "supervise/coordinator/roster.hpp"

#include <algorithm>
#include <cstring>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun {
namespace {

std::string describe(NodeRange range) {
  return range.min == range.max ? std::to_string(range.max) : fmt::format("{}:{}", range.min, range.max);
}

std::string shortened(const std::string& list) {
  constexpr std::size_t kLongest = 300;
  return list.size() > kLongest ? list.substr(0, kLongest) + "..." : list;
}

bool is_well_formed(const Hello& hello) {
  return is_host_name(hello.host) && (hello.address.empty() || is_host_name(hello.address)) && hello.rank_count >= 1 &&
         hello.rank_count <= (hello.one_rank ? 1 : kMaxRanksPerNode) && hello.min_agents >= 1 &&
         hello.min_agents <= hello.max_agents && hello.max_agents <= static_cast<int>(kMaxHosts) && hello.index >= -1 &&
         hello.index < hello.max_agents;
}

bool comes_before(const Member& a, const Member& b) {
  if (a.address.empty() != b.address.empty()) return a.address.empty();
  return ::strverscmp(a.hello.host.c_str(), b.hello.host.c_str()) < 0;
}

}  // namespace

Error too_many_spares(const Options& options, int nodes) {
  return usage_error("{}={} leaves none of {} to train; ask for more nodes", options.flag("spares"), options.spares,
                     counted(nodes, "node"));
}

std::string Member::name() const {
  if (hello.index < 0) return hello.host;
  return fmt::format("{} ({} {})", hello.host, hello.one_rank ? "rank" : "node", hello.index);
}

std::optional<std::string> Roster::objection(const Member& member) const {
  const Hello& hello = member.hello;
  if (!is_well_formed(hello)) return fmt::format("{} sent a malformed request to join", quote(hello.host));
  const std::string job = members_.empty() ? "this job" : "the job of " + members_.begin()->second.hello.host;
  if (hello.job_id != rules_.job_id) {
    return fmt::format("{} has the job id {}, but {} has {}; give each job its own port", hello.host,
                       quote(hello.job_id), job, quote(rules_.job_id));
  }
  const NodeRange theirs{hello.min_agents, hello.max_agents};
  if (rules_.agents.max > 0 && (theirs.min != rules_.agents.min || theirs.max != rules_.agents.max)) {
    return fmt::format("{} has --nnodes={}, but {} has --nnodes={}; give all nodes the same", hello.host,
                       describe(theirs), job, describe(rules_.agents));
  }
  if (hello.framework != rules_.framework) {
    return fmt::format("{} has the framework {}, but {} has {}; give all nodes the same", hello.host,
                       quote(hello.framework), job, quote(rules_.framework));
  }
  if (const auto holder = by_index_.find(hello.index); holder != by_index_.end()) {
    return fmt::format("{} and {} both have --node-rank={}; give each node its own, and each job its own port",
                       members_.at(holder->second).hello.host, hello.host, hello.index);
  }
  if (!members_.empty() && std::ssize(members_) == rules_.agents.max) {
    return fmt::format("{} cannot join: {} has all its {}; give each job its own port", hello.host, job,
                       counted(members_.size(), "node"));
  }
  return std::nullopt;
}

std::optional<std::string> Roster::admit(AgentId agent, Member member) {
  if (member.hello.may_move && has_index(member.hello.index)) member.hello.index = -1;
  if (auto text = objection(member)) return text;
  const Hello& hello = member.hello;
  if (hello.index >= 0) seats_[hello.index] = {hello.order.value_or(hello.index), hello.switches};
  rules_.agents = {member.hello.min_agents, member.hello.max_agents};
  if (member.hello.index >= 0) by_index_[member.hello.index] = agent;
  unfit_count_ += member.unfit ? 1 : 0;
  available_count_ += member.can_take_part() ? 1 : 0;
  members_[agent] = std::move(member);
  return std::nullopt;
}

void Roster::remove(AgentId agent) {
  const auto member = members_.extract(agent);
  if (!member) return;
  by_index_.erase(member.mapped().hello.index);
  if (member.mapped().unfit) --unfit_count_;
  if (member.mapped().can_take_part()) --available_count_;
}

void Roster::mark_unfit(AgentId agent) {
  Member& member = members_.at(agent);
  if (member.can_take_part()) --available_count_;
  if (!std::exchange(member.unfit, true)) ++unfit_count_;
}

void Roster::set_silent(AgentId agent, bool is_silent) {
  Member& member = members_.at(agent);
  if (member.can_take_part()) --available_count_;
  member.is_silent = is_silent;
  if (member.can_take_part()) ++available_count_;
}

std::string Roster::describe_missing() const {
  const bool by_rank = !members_.empty() && members_.begin()->second.hello.one_rank;
  const char* const noun = by_rank ? "rank" : "node";
  const std::string count =
      fmt::format("{} of {}", rules_.agents.max - std::ssize(members_), counted(rules_.agents.max, noun));
  std::vector<std::string> hosts;
  if (by_index_.size() < members_.size()) {  // Nodes with no rank of their own: we know only who has come.
    for (const auto& [agent, member] : members_) hosts.push_back(member.hello.host);
    return fmt::format("{} (present: {})", count, shortened(fold_hosts(hosts)));
  }
  std::vector<int> indexes;
  for (int index = 0; index < rules_.agents.max; ++index) {
    if (by_index_.contains(index)) continue;
    indexes.push_back(index);
    if (index < std::ssize(rules_.hosts)) hosts.push_back(rules_.hosts[index]);
  }
  if (hosts.size() == indexes.size()) return fmt::format("{}: {}", count, shortened(fold_hosts(hosts)));
  return fmt::format("{}: {} {}", count, by_rank ? "rank" : "node rank", shortened(format_ranges(indexes)));
}

std::vector<AgentId> Roster::in_order() const {
  std::vector<AgentId> unplaced;
  for (const auto& [agent, member] : members_) {
    if (member.hello.index < 0) unplaced.push_back(agent);
  }
  // Not stable_sort: Clang warns of a deprecated call inside GCC 12's.
  std::sort(unplaced.begin(), unplaced.end(), [&](AgentId a, AgentId b) {
    return a < b ? !comes_before(members_.at(b), members_.at(a)) : comes_before(members_.at(a), members_.at(b));
  });
  std::map<int, AgentId> order = by_index_;
  int gap = 0;
  for (const AgentId agent : unplaced) {
    while (!order.emplace(gap, agent).second) ++gap;
  }
  const bool is_ordered =
      std::ranges::all_of(members_, [](const auto& entry) { return entry.second.hello.order.has_value(); });
  std::multimap<int, AgentId> sorted;
  for (const auto& [index, agent] : order) sorted.emplace(is_ordered ? *members_.at(agent).hello.order : index, agent);
  std::vector<AgentId> agents;
  for (const auto& [place, agent] : sorted) agents.push_back(agent);
  return agents;
}

// The first seats are the job's. One that is vacant goes to the spare that is nearest to it in the network.
std::vector<AgentId> Roster::choose_participants() const {
  std::vector<AgentId> agents = in_order();
  std::erase_if(agents, [&](AgentId agent) { return !members_.at(agent).can_take_part(); });
  if (std::ssize(agents) <= max_participants()) return agents;

  std::multimap<int, int> indexes_by_order;
  for (const auto& [index, seat] : seats_) indexes_by_order.emplace(seat.order, index);
  std::vector<const Seat*> vacant;
  int seated = 0;
  for (const auto& [order, index] : indexes_by_order) {
    if (by_index_.size() < members_.size() || seated++ == max_participants()) break;
    if (!has_index(index) || !members_.at(by_index_.at(index)).can_take_part()) vacant.push_back(&seats_.at(index));
  }
  std::vector<AgentId> spares(agents.begin() + (max_participants() - std::ssize(vacant)), agents.end());
  for (const Seat* seat : vacant) {
    spares.erase(std::ranges::max_element(spares, {}, [&](AgentId spare) {
      const std::string& switches = members_.at(spare).hello.switches;
      return std::count(switches.begin(), std::ranges::mismatch(switches, seat->switches).in1, '.');
    }));
  }
  std::erase_if(agents, [&](AgentId agent) { return std::ranges::count(spares, agent) > 0; });
  return agents;
}

Assignment Roster::assign(int extra_on_first_node) const {
  Assignment assignment;
  std::vector<Participant>& participants = assignment.participants;
  std::vector<RankBlock> blocks;
  for (const AgentId agent : choose_participants()) {
    const Member& member = members_.at(agent);
    const Hello& hello = member.hello;
    blocks.push_back({.host = hello.host,
                      .rank_count = hello.rank_count + (blocks.empty() && !hello.one_rank ? extra_on_first_node : 0),
                      .node_key = hello.one_rank ? hello.host + " " + member.address : ""});
    participants.push_back({{}, agent, member});
    if (!assignment.remote && !member.address.empty()) assignment.remote = member;
    assignment.several_hosts |= member.address != participants[0].member.address;
  }
  RankAssignment ranks = assign_ranks(blocks);
  for (std::size_t i = 0; i < blocks.size(); ++i) static_cast<AssignedBlock&>(participants[i]) = ranks.blocks[i];
  assignment.nodes = std::move(ranks.nodes);
  assignment.in_blocks = ranks.in_blocks;
  return assignment;
}

}  // namespace dlrun
