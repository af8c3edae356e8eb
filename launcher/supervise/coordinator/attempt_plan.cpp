#include "supervise/coordinator/attempt_plan.hpp"

#include <algorithm>

#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun {

AttemptPlan::AttemptPlan(const JobFacts& facts, const Roster& roster, Resolver& resolver)
    : needs_(framework_needs(facts.options)), assignment_(roster.assign(needs_.extra_on_first_node)) {
  choice_ = choose_master(facts.options, facts.user_environment, master_facts(facts, resolver));
  job_ = find_framework(facts.options.framework)
             .layout({.options = facts.options,
                      .nodes = assignment_.nodes,
                      .master = choice_.master,
                      .in_blocks = assignment_.in_blocks,
                      .under_slurm = slurm::is_in_job(facts.user_environment)});
  // Our agents stay connected to the port at which they met, and a start rule would count them as ranks.
  if (job_.start_rule && facts.ranks_take_port) job_.master.port = 0;
  if (needs_.numeric_master && choice_.user_gave_address) {
    job_.master.address = resolver.numeric_address(job_.master.address);
  }
  finds_master_port_ = job_.master.port == 0;

  const auto [hosts, rank_counts] = fold_nodes(assignment_.nodes);
  common_ = {.run_id = facts.run_id,
             .run_name = facts.run_name,
             .hosts = hosts,
             .rank_counts = rank_counts,
             .in_blocks = assignment_.in_blocks,
             .token = facts.token};
  std::vector<std::string> addresses;
  for (const Participant& participant : participants()) {
    index_by_agent_.emplace(participant.agent, index_by_agent_.size());
    const std::string& role = participant.member.hello.role;  // Empty from an older release.
    has_several_roles_ |= !role.empty() && role != participants()[0].member.hello.role;
    if (needs_.lists_peers && participant.first_local_rank == 0)
      addresses.push_back(peer_address(participant, resolver));
  }
  common_.addresses = fold_hosts(addresses);
  if (!needs_.lists_peers) return;
  common_.ports.resize(job_.world_size);
  for (std::size_t i = 0; i < addresses.size(); ++i) job_.nodes.at(i).address = addresses[i];
  check_peer_lists(find_framework(facts.options.framework), job_);
}

const Participant* AttemptPlan::participant_of(AgentId agent) const {
  const auto found = index_by_agent_.find(agent);
  return found != index_by_agent_.end() ? &participants()[found->second] : nullptr;
}

std::set<int> AttemptPlan::ranks_that_must_finish() const {
  std::set<int> ranks;
  for (const Participant& participant : participants()) {
    for (int i = 0; i < participant.rank_count; ++i) {
      const Rank rank{participant.first_rank + i, participant.first_local_rank + i, participant.node};
      if (job_.end_rule->must_finish(job_, rank)) ranks.insert(rank.global);
    }
  }
  return ranks;
}

Prepare AttemptPlan::prepare_order(const Participant& participant) const {
  const bool is_master = participant.first_rank == 0;
  return {
      .node_rank_count = assignment_.nodes[participant.node].rank_count,
      .ports_to_find = (is_master && finds_master_port_ ? 1 : 0) + (needs_.lists_peers ? participant.rank_count : 0),
      .port_to_check = is_master && !finds_master_port_ ? job_.master.port : 0};
}

bool AttemptPlan::note_ready(const Participant& participant, const Ready& ready) {
  if (std::ssize(ready.ports) != prepare_order(participant).ports_to_find) return false;
  auto next = ready.ports.begin();
  if (participant.first_rank == 0 && finds_master_port_) job_.master.port = *next++;
  if (needs_.lists_peers) std::copy(next, ready.ports.end(), common_.ports.begin() + participant.first_rank);
  return true;
}

Start AttemptPlan::start_order(const Participant& participant, int earlier_starts) const {
  Start order = common_;
  order.master_address = job_.master.address;
  order.master_port = job_.master.port;
  if (assignment_.several_hosts)
    order.neighbour =
        participant.member.address.empty() ? assignment_.remote->address : participant.member.coordinator_address;
  order.node = participant.node;
  order.first_rank = participant.first_rank;
  order.first_local_rank = participant.first_local_rank;
  order.rank_count = participant.rank_count;
  order.earlier_starts = earlier_starts;
  for (std::size_t i = 0; has_several_roles_ && i < participants().size(); ++i) {
    const Participant& other = participants()[i];
    if (other.member.hello.role == participant.member.hello.role) continue;
    order.other_roles += other.rank_count;
    if (other.first_rank < participant.first_rank) order.other_roles_before += other.rank_count;
  }
  return order;
}

MasterFacts AttemptPlan::master_facts(const JobFacts& facts, Resolver& resolver) const {
  const Member& first = participants()[0].member;
  const std::optional<Member>& remote = assignment_.remote;
  MasterFacts master{.host = first.hello.host, .several_hosts = assignment_.several_hosts, .nodes = &assignment_.nodes};
  if (!first.hello.address.empty()) master.chosen_address = [&first] { return first.hello.address; };
  const bool is_on_our_host = first.address.empty();
  if (is_on_our_host && facts.endpoint && (!remote || !names_loopback(facts.endpoint->host))) {
    master.meeting_address = facts.endpoint->host;
  }
  if (remote) {
    // If rank 0 is on our own host, the others have just shown how to reach that.
    master.reachable_name = [&resolver, &first,
                             address = is_on_our_host ? remote->coordinator_address : first.address] {
      return resolver.name_or_address(first.hello.host, address);
    };
  }
  if (facts.ranks_take_port) master.meeting_port = facts.endpoint->port;
  return master;
}

std::string AttemptPlan::peer_address(const Participant& participant, Resolver& resolver) const {
  const Member& member = participant.member;
  if (!member.hello.address.empty()) return resolver.numeric_address(member.hello.address);
  if (!member.address.empty()) return member.address;
  return assignment_.remote ? assignment_.remote->coordinator_address : "127.0.0.1";
}

}  // namespace dlrun
