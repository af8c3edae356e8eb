// One attempt's seats, master and ports, and the orders that tell each agent its part.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/framework.hpp"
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
};

// The two questions that take the network to answer: see network.hpp and master.hpp.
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

  const std::vector<Seat>& seats() const { return seating_.seats; }
  const Seat* seat_of(AgentId agent) const;
  const Job& job() const { return job_; }
  const FrameworkNeeds& needs() const { return needs_; }
  const std::optional<std::string>& notice() const { return notice_; }

  Prepare prepare_order(const Seat& seat) const;

  // False if the agent has not found what it was asked for.
  bool note_ready(const Seat& seat, const Ready& ready);

  Start start_order(const Seat& seat, int earlier_starts) const;

 private:
  std::string master_address(const JobFacts& facts, Resolver& resolver) const;
  std::string peer_address(const Seat& seat, Resolver& resolver) const;

  FrameworkNeeds needs_;
  Seating seating_;
  std::map<AgentId, std::size_t> seat_by_agent_;
  Job job_;
  bool finds_master_port_ = false;
  std::optional<std::string> notice_;
  Start common_;
};

}  // namespace dlrun
