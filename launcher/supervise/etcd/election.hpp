// How a node of a job that meets through etcd finds the coordinator, or becomes it, at the start and after each loss.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/etcd/lease_keeper.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

struct Candidate {
  std::string host;
  CoordinatorContact contact;  // For the others, should it win.
  std::string new_run_name;    // Should there be no run to go on with.
};

class Election {
 public:
  Election(const Launch& launch, NodeRange nodes) : launch_(launch), nodes_(nodes), job_(launch) {}

  const JobKeys& job() const { return job_; }

  // Blocks until there is a coordinator, or the job turns out to have ended. Throws after the join time-out.
  std::variant<ElectionResult, Verdict> campaign(const Candidate& candidate);

  // What the next campaign must know of a term that has ended.
  void remember(const LeaseKeeper& lease_keeper);

 private:
  using Outcome = std::optional<std::variant<ElectionResult, Verdict>>;

  Outcome try_once(const Candidate& candidate);
  Outcome follow(const JobKeys::Snapshot& seen);
  Outcome claim(const JobKeys::Snapshot& seen, const Candidate& candidate, JobState state);
  Outcome take_over(const JobKeys::Snapshot& seen, const Candidate& candidate);
  void record(const JobEvent& event) const;
  bool has_been_vacant_for(Duration time);

  const Launch& launch_;
  NodeRange nodes_;
  JobKeys job_;
  std::string run_name_;  // Of the run in which this process has had a part.
  std::optional<ElectionResult> last_;
  Clock::time_point last_ended_;
  std::optional<Clock::time_point> vacant_since_;
  std::string awaited_;
};

}  // namespace dlrun
