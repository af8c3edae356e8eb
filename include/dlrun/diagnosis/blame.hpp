// Which of an attempt's failures caused the others, and the report that says so.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

// Uses no clock: nodes' clocks differ, and a cause can be reported after its effects.
class Blame {
 public:
  void rank_ended(RankExit ended, const std::string& host);

  // Something other than a rank failed. The first such fault outranks every rank's.
  void fault(Verdict verdict);

  // Is the cause unless there is one already, and is named in the report either way.
  void node_lost(const std::string& host, const std::string& text);

  bool has_failure() const { return fault_ || first_own_failure_ || first_follower_; }

  // False while every failure so far looks like the loss of a peer that has not been heard of yet.
  bool has_cause() const { return fault_ || first_own_failure_; }

  // The first rank to have exited with 0 by itself, as "rank 2 on gpu01".
  std::optional<std::string> first_success() const;

  Verdict verdict() const;

 private:
  struct Ending {
    RankExit ended;
    std::string host;
  };

  const Ending* culprit() const;
  Verdict accuse(const Ending& culprit) const;
  void suspect_stuck_rank(Verdict& verdict) const;

  std::optional<Verdict> fault_;
  std::optional<Ending> first_own_failure_;
  std::optional<Ending> first_follower_;
  std::optional<Ending> first_stopped_in_error_;  // It had printed a traceback, but not exited yet.
  std::optional<Ending> first_stopped_;
  std::optional<Ending> first_early_success_;
  std::vector<std::string> also_lost_;
  int own_failures_ = 0;
  int followers_ = 0;
  int stopped_ = 0;
};

}  // namespace dlrun
