// Reads and writes what etcd holds for a job. Runs in the main process. There are two JSON keys under PREFIX/ID/:
//
//   coordinator   how to reach the leader, the node that has the coordinator; it lasts as long as the leader's lease
//   job           what the next leader must know, and at last the verdict; only the leader writes it
#pragma once

#include <optional>
#include <set>
#include <string>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/etcd/etcd.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

struct Leader {
  CoordinatorContact contact;  // Its secret is never stored.
  Duration lease_time{};
};

struct JobState {
  std::string run_name;
  std::string coordinator_host;
  Progress progress;
  bool ranks_may_run = false;
  std::multiset<std::string> hosts;  // The coordinator's members.
  std::optional<Verdict> verdict;    // Without its cause.
  bool may_run_again = false;        // It ended before it had begun, or was stopped, as for a requeue.
};

class JobKeys {
 public:
  struct Snapshot {
    Etcd::Entry leader_entry;
    Etcd::Entry state_entry;
    std::optional<Leader> leader;
    std::optional<JobState> state;
  };

  JobKeys(const Launch& launch, const Etcd& etcd);

  const Etcd& etcd() const { return etcd_; }
  Snapshot read() const;

  // Makes this node the leader and returns the new entry, unless either key has changed since `seen`.
  std::optional<Etcd::Entry> claim(const Snapshot& seen, const Leader& leader, const JobState& state) const;

  // Writes nothing and returns false if `leader_entry` has expired or been replaced.
  bool save(const Etcd::Entry& leader_entry, const JobState& state) const;

 private:
  const Etcd& etcd_;
  std::string leader_key_;
  std::string state_key_;
  Duration verdict_lifetime_;
};

}  // namespace dlrun
