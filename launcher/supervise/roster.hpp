// Who has joined a job, who may not, who is missing, and which ranks each gets.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/cluster.hpp"
#include "dlrun/job.hpp"
#include "rendezvous/messages.hpp"

namespace dlrun {

using AgentId = std::uint64_t;

struct Member {
  Hello hello;
  std::string address;  // As the coordinator sees it. Empty on the coordinator's own host.
  std::string dialled;  // The coordinator's address, as the member sees it.

  // "gpu03 (node 2)"
  std::string name() const;
};

struct Seat {
  AgentId agent = 0;
  int node = 0;
  int first_rank = 0;
  int first_local_rank = 0;
  int rank_count = 0;
};

struct Seating {
  std::vector<Node> nodes;
  std::vector<Seat> seats;  // In the order of ranks.
  bool several_hosts = false;
  std::optional<Member> remote;  // One that is not on the coordinator's host.
};

struct RosterRules {
  std::string job_id;
  std::string framework;
  NodeRange agents;
  std::vector<std::string> hosts;  // By index, where known.
};

class Roster {
 public:
  explicit Roster(RosterRules rules) : rules_(std::move(rules)) {}

  // Returns why not, naming both sides, if the member does not belong here.
  std::optional<std::string> admit(AgentId agent, Member member);
  void remove(AgentId agent);

  const std::map<AgentId, Member>& members() const { return members_; }
  bool is_complete() const;

  // "2 of 4 nodes are missing: gpu[03-04]"
  std::string describe_missing() const;

  // Given indexes are kept. The other members fill the gaps: the coordinator's host first, then by name.
  Seating seat() const;

 private:
  std::optional<std::string> objection(const Member& member) const;

  RosterRules rules_;
  std::map<AgentId, Member> members_;
  std::map<int, AgentId> by_index_;
};

}  // namespace dlrun
