// Plans one attempt: who takes part, the master and the ports, and the order that tells each agent its share. Runs in
// the main process, for the coordinator and for --dry-run.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/job/framework.hpp"
#include "dlrun/job/master.hpp"
#include "supervise/coordinator/roster.hpp"

namespace dlrun {

// What stays the same from one attempt to the next.
struct JobFacts {
  Options options;
  Environment user_environment;
  std::string run_id;
  std::string run_name;
  std::optional<Endpoint> endpoint;  // Where the user told the nodes to meet.
  bool ranks_take_port = false;
  std::string token;  // For a framework that needs a secret of its own.
};

// The two questions that take the network to answer: see network.hpp and interface.hpp.
class Resolver {
 public:
  virtual ~Resolver() = default;
  virtual std::string name_or_address(const std::string& name, const std::string& address) = 0;
  virtual std::string numeric_address(const std::string& host) = 0;
};

class AttemptPlan {
 public:
  // Throws if the framework cannot use the layout, or the user's master cannot work.
  AttemptPlan(const JobFacts& facts, const Roster& roster, Resolver& resolver);

  const std::vector<Participant>& participants() const { return assignment_.participants; }
  const Participant* participant_of(AgentId agent) const;
  const Job& job() const { return job_; }
  const std::optional<std::string>& notice() const { return choice_.notice; }
  bool user_gave_master_address() const { return choice_.user_gave_address; }

  // For a job with an end rule.
  std::set<int> ranks_that_must_finish() const;

  Prepare prepare_order(const Participant& participant) const;

  // False if the agent has not found what it was asked for.
  bool note_ready(const Participant& participant, const Ready& ready);

  Start start_order(const Participant& participant, int earlier_starts) const;

 private:
  MasterFacts master_facts(const JobFacts& facts, Resolver& resolver) const;
  std::string peer_address(const Participant& participant, Resolver& resolver) const;

  FrameworkNeeds needs_;
  Assignment assignment_;
  std::map<AgentId, std::size_t> index_by_agent_;
  Job job_;
  bool finds_master_port_ = false;
  bool has_several_roles_ = false;
  MasterChoice choice_;
  Start common_;
};

}  // namespace dlrun
