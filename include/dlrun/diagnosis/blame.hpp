// Which of an attempt's failures caused the others, and the report that says so.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

// Uses no clock: nodes' clocks differ, and a cause can be reported after its effects.
class Blame {
 public:
  // In a plain run nobody has read the ranks' output, so their silence proves nothing.
  explicit Blame(int world_size = 0, bool sees_output = true) : sees_output_(sees_output) {
    job_.world_size = world_size;
  }

  void rank_ended(RankExit ended, const std::string& host);

  // What ranks were doing before they were stopped. It outranks their later exits, which the stop may have shaped.
  void note_running(std::vector<RankEvidence> ranks);

  // Something other than a rank failed. The first such fault outranks every rank's.
  void fault(Verdict verdict);

  // Is the cause unless there is one already, and is named in the report either way.
  void node_lost(const std::string& host, const std::string& text);

  bool has_failure() const { return fault_ || count(Fate::kFailed) + count(Fate::kUnclear) + count(Fate::kVictim) > 0; }

  // False while every failure so far may be the answer to a peer's. The ranks that still run should then be asked.
  bool has_cause() const { return fault_ || count(Fate::kFailed) > 0; }

  // Whether, after asking them, there is nothing more to wait for.
  bool is_settled() const;

  // The first rank to have exited with 0 by itself, as "rank 2 on gpu01".
  std::optional<std::string> first_success() const;

  // What is known of the ranks that have ended.
  const JobEvidence& evidence() const { return job_; }

  // The same, together with these.
  JobEvidence evidence_with(std::vector<RankEvidence> running) const;

  Verdict verdict() const;

 private:
  enum class Fate { kSucceeded, kFailed, kUnclear, kVictim, kStoppedInError, kStopped };

  struct Ending {
    RankExit ended;
    std::string host;
  };

  Fate judge(const RankExit& ended) const;
  int count(Fate fate) const { return counts_.contains(fate) ? counts_.at(fate) : 0; }
  const Ending* first(Fate fate) const { return firsts_.contains(fate) ? &firsts_.at(fate) : nullptr; }
  bool is_stuck() const;
  std::optional<Verdict> follow_evidence() const;
  Verdict blame_unclear(const Ending& unclear) const;
  Verdict blame_nobody() const;
  Verdict accuse(const Ending& culprit, Fate fate) const;
  void count_others(Verdict& verdict, std::optional<Fate> of_culprit) const;

  bool sees_output_;
  JobEvidence job_;
  std::map<int, std::size_t> places_;  // Of each rank in job_.
  std::optional<Verdict> fault_;
  std::map<Fate, int> counts_;
  std::map<Fate, Ending> firsts_;
  std::map<int, Ending> unclear_;  // By rank. Any of them may turn out to be the culprit.
  std::vector<std::string> also_lost_;
};

// The verdict on a job that has given no sign of life for so long. `signs` says which were watched.
Verdict describe_hang(const JobEvidence& job, Duration silence, const std::string& signs);

}  // namespace dlrun
