// Keeps the list of a job's agents: who may join, who is missing, and who takes part in an attempt. Runs in the main
// process, for the coordinator and for --dry-run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/options.hpp"
#include "dlrun/job/rank_assignment.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

using AgentId = std::uint64_t;

struct Member {
  Hello hello;
  std::string address;              // As the coordinator sees it. Empty on the coordinator's own host.
  std::string coordinator_address;  // The coordinator's address, as the member sees it.
  bool unfit = false;               // It has failed a check.
  bool is_silent = false;           // Its link is broken.

  bool can_take_part() const { return !unfit && !is_silent; }

  // "gpu03 (node 2)"
  std::string name() const;
};

// A member that has ranks in an attempt, unlike a spare.
struct Participant : AssignedBlock {
  AgentId agent = 0;
  Member member;
};

struct Assignment {
  std::vector<Node> nodes;
  std::vector<Participant> participants;  // In the order of ranks.
  bool in_blocks = true;
  bool several_hosts = false;
  std::optional<Member> remote;  // One that is not on the coordinator's host.
};

struct RosterRules {
  std::string job_id;
  std::string framework;
  NodeRange agents;
  std::vector<std::string> hosts;  // By index, where known.
  int spares = 0;
};

Error too_many_spares(const Options& options, int nodes);

class Roster {
 public:
  explicit Roster(RosterRules rules) : rules_(std::move(rules)) {}

  // Returns why not, naming both sides, if the member does not belong here.
  std::optional<std::string> admit(AgentId agent, Member member);
  std::optional<std::string> objection(const Member& member) const;
  void remove(AgentId agent);

  const std::map<AgentId, Member>& members() const { return members_; }
  void mark_unfit(AgentId agent);
  void set_silent(AgentId agent, bool is_silent);
  bool has_index(int index) const { return by_index_.contains(index); }
  int capacity() const { return rules_.agents.max; }
  bool is_elastic() const { return rules_.agents.min < rules_.agents.max; }

  // Spares come out of the nodes asked for.
  int max_participants() const { return rules_.agents.max - rules_.spares; }
  int min_participants() const { return std::max(rules_.agents.min - rules_.spares, 1); }
  int fit_members() const { return static_cast<int>(members_.size()) - unfit_count_; }
  int available_members() const { return available_count_; }  // Fit, and not silent.

  // "2 of 4 nodes are missing: gpu[03-04]"
  std::string describe_missing() const;

  // Given indexes are kept. The other members fill the gaps: the coordinator's host first, then by name.
  // Where Slurm has ordered all members, that order holds instead. Those that come last are the spares.
  Assignment assign(int extra_on_first_node = 0) const;

 private:
  // A place in the job, which outlasts the member that had it.
  struct Seat {
    int order = 0;
    std::string switches;
  };

  std::vector<AgentId> in_order() const;
  std::vector<AgentId> choose_participants() const;

  RosterRules rules_;
  std::map<int, Seat> seats_;  // By index.
  std::map<AgentId, Member> members_;
  std::map<int, AgentId> by_index_;
  int unfit_count_ = 0;
  int available_count_ = 0;
};

}  // namespace dlrun
