// What etcd holds for a job, as JSON in two keys under PREFIX/ID/:
//
//   coordinator   how to reach it; the key lives as long as the coordinator renews its lease
//   job           what its successor must know, and at last the verdict; only the coordinator writes it
#pragma once

#include <optional>
#include <set>
#include <string>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/etcd/client.hpp"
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

  explicit JobKeys(const Launch& launch);

  const Etcd& etcd() const { return etcd_; }
  Snapshot read() const;

  // The new entry of the office, unless another node has changed something since `seen`.
  std::optional<Etcd::Entry> claim(const Snapshot& seen, const Leader& leader, const JobState& state) const;

  // False if the office has been lost.
  bool save(const Etcd::Entry& leader_entry, const JobState& state) const;

 private:
  Etcd etcd_;
  std::string leader_key_;
  std::string state_key_;
  Duration verdict_lifetime_;
};

}  // namespace dlrun
