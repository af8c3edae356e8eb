#include "supervise/coordinator/attempt_plan.hpp"

#include <algorithm>

#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"

namespace dlrun {

AttemptPlan::AttemptPlan(const JobFacts& facts, const Roster& roster, Resolver& resolver)
    : needs_(framework_needs(facts.options)), seating_(roster.seat(needs_.extra_on_first_node)) {
  const auto fixed = user_master(facts.options, facts.user_environment, seating_.nodes[0].host, seating_.several_hosts);
  notice_ = fixed.notice;
  job_ = find_framework(facts.options.framework)
             .layout({.options = facts.options,
                      .nodes = seating_.nodes,
                      .master = {fixed.address ? *fixed.address : master_address(facts, resolver),
                                 facts.ranks_take_port ? facts.endpoint->port : fixed.port.value_or(0)},
                      .in_blocks = seating_.in_blocks,
                      .under_slurm = facts.user_environment.contains("SLURM_JOB_ID")});
  if (job_.joins_in_order) {
    // Our agents stay connected to the port at which they met, and would be counted as ranks that have joined.
    if (facts.ranks_take_port) job_.master.port = 0;
    if (fixed.address) job_.master.address = resolver.numeric_address(*fixed.address);
  }
  finds_master_port_ = job_.master.port == 0;

  const auto [hosts, rank_counts] = fold_nodes(seating_.nodes);
  common_ = {.run_id = facts.run_id,
             .run_name = facts.run_name,
             .hosts = hosts,
             .rank_counts = rank_counts,
             .in_blocks = seating_.in_blocks};
  std::vector<std::string> addresses;
  for (const Seat& seat : seats()) {
    seat_by_agent_.emplace(seat.agent, seat_by_agent_.size());
    if (needs_.lists_peers && seat.first_local_rank == 0) addresses.push_back(peer_address(seat, resolver));
  }
  common_.addresses = fold_hosts(addresses);
  if (!needs_.lists_peers) return;
  common_.ports.resize(job_.world_size);
  for (std::size_t i = 0; i < addresses.size(); ++i) job_.nodes.at(i).address = addresses[i];
  check_peer_lists(find_framework(facts.options.framework), job_);
}

const Seat* AttemptPlan::seat_of(AgentId agent) const {
  const auto found = seat_by_agent_.find(agent);
  return found != seat_by_agent_.end() ? &seats()[found->second] : nullptr;
}

Prepare AttemptPlan::prepare_order(const Seat& seat) const {
  const bool is_master = seat.first_rank == 0;
  return {.node_rank_count = seating_.nodes[seat.node].rank_count,
          .ports_to_find = (is_master && finds_master_port_ ? 1 : 0) + (needs_.lists_peers ? seat.rank_count : 0),
          .port_to_check = is_master && !finds_master_port_ ? job_.master.port : 0};
}

bool AttemptPlan::note_ready(const Seat& seat, const Ready& ready) {
  if (std::ssize(ready.ports) != prepare_order(seat).ports_to_find) return false;
  auto next = ready.ports.begin();
  if (seat.first_rank == 0 && finds_master_port_) job_.master.port = *next++;
  if (needs_.lists_peers) std::copy(next, ready.ports.end(), common_.ports.begin() + seat.first_rank);
  return true;
}

Start AttemptPlan::start_order(const Seat& seat, int earlier_starts) const {
  Start order = common_;
  order.master_address = job_.master.address;
  order.master_port = job_.master.port;
  if (seating_.several_hosts)
    order.neighbour = seat.member.address.empty() ? seating_.remote->address : seat.member.coordinator_address;
  order.node = seat.node;
  order.first_rank = seat.first_rank;
  order.first_local_rank = seat.first_local_rank;
  order.rank_count = seat.rank_count;
  order.earlier_starts = earlier_starts;
  return order;
}

std::string AttemptPlan::master_address(const JobFacts& facts, Resolver& resolver) const {
  const Member& master = seats()[0].member;
  if (!master.hello.address.empty()) return master.hello.address;
  if (!master.address.empty()) return resolver.name_or_address(master.hello.host, master.address);
  // Rank 0 is on our own host, and the others have just shown how to reach that.
  if (facts.endpoint && (!seating_.remote || !names_loopback(facts.endpoint->host))) return facts.endpoint->host;
  return seating_.remote ? resolver.name_or_address(master.hello.host, seating_.remote->coordinator_address)
                         : "127.0.0.1";
}

std::string AttemptPlan::peer_address(const Seat& seat, Resolver& resolver) const {
  const Member& member = seat.member;
  if (!member.hello.address.empty()) return resolver.numeric_address(member.hello.address);
  if (!member.address.empty()) return member.address;
  return seating_.remote ? seating_.remote->coordinator_address : "127.0.0.1";
}

}  // namespace dlrun
