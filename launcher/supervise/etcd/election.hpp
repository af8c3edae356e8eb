// Finds the leader of a job that meets through etcd, or makes this node the leader, at the start and after each loss.
// The leader is the node that has the coordinator. This state machine runs in the main process, while the node has no
// agent. It reads no clock, and does no I/O except through its effects and the Etcd interface.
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
  CoordinatorContact contact;  // How the others reach this node, if it wins.
  std::string new_run_name;    // Used if there is no run to go on with.
};

// No call comes back into the election.
class ElectionEffects {
 public:
  virtual ~ElectionEffects() = default;
  virtual Clock::time_point now() const = 0;
  virtual void say(const std::string& text) = 0;

  // Adds an event to the run's record that the lost leader could not add itself.
  virtual void record(const std::string& run_name, const JobEvent& event) = 0;
};

class Election {
 public:
  // There is a leader, or the job has ended.
  using Outcome = std::variant<ElectionResult, Verdict>;

  Election(const Launch& launch, NodeRange nodes, const JobKeys& job, ElectionEffects& effects)
      : launch_(launch), nodes_(nodes), job_(job), effects_(effects) {}

  // Begins a campaign, which has a deadline until it has an outcome.
  void campaign(Candidate candidate);
  const std::optional<Outcome>& outcome() const { return outcome_; }

  // Call on_deadline() at this time. It blocks while it asks etcd, and throws once the join timeout has passed.
  std::optional<Clock::time_point> deadline() const { return deadline_; }
  void on_deadline();

  // Call when this node has stopped following or being the leader, before the next campaign.
  void on_lease_ended(const LeaseKeeper& lease_keeper);

 private:
  std::optional<Outcome> try_once();
  std::optional<Outcome> follow(const JobKeys::Snapshot& seen);
  std::optional<Outcome> claim(const JobKeys::Snapshot& seen, JobState state);
  std::optional<Outcome> take_over(const JobKeys::Snapshot& seen);
  bool has_had_no_leader_for(Duration time);

  const Launch& launch_;
  NodeRange nodes_;
  const JobKeys& job_;
  ElectionEffects& effects_;

  std::string run_name_;                // Of the run in which this process has had a part.
  std::optional<ElectionResult> last_;  // The last leader that this node followed or was.
  Clock::time_point last_ended_;
  bool was_leader_ = false;

  Candidate candidate_;
  Clock::time_point began_;
  Duration timeout_{};
  Duration next_notice_{};  // From the campaign's beginning.
  std::optional<Clock::time_point> no_leader_since_;
  bool etcd_was_away_ = false;
  std::string awaited_;  // Goes on from "is waiting for ".
  std::optional<Clock::time_point> deadline_;
  std::optional<Outcome> outcome_;
};

}  // namespace dlrun
