// Which of an attempt's failures caused the others, and the report that says so.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rendezvous/messages.hpp"

namespace dlrun {

struct Verdict {
  int exit_code = 0;
  std::vector<std::string> report;  // At most 25 lines, whatever the size of the job.
};

// Uses no clock: nodes' clocks differ, and a cause can be reported after its effects.
class Blame {
 public:
  void rank_ended(RankEnded ended, const std::string& host);

  // Something other than a rank failed. The first such fault outranks every rank's.
  void fault(int exit_code, std::string text);

  bool has_failure() const { return fault_ || first_own_failure_ || first_follower_; }

  // False while every failure so far looks like the loss of a peer that has not been heard of yet.
  bool has_cause() const { return fault_ || first_own_failure_; }

  Verdict verdict() const;

 private:
  struct Ending {
    RankEnded ended;
    std::string host;
  };

  const Ending* culprit() const;

  std::optional<Verdict> fault_;
  std::optional<Ending> first_own_failure_;
  std::optional<Ending> first_follower_;
  std::optional<Ending> first_stopped_in_error_;  // It had printed a traceback, but not exited yet.
  std::optional<Ending> first_early_success_;
  int own_failures_ = 0;
  int followers_ = 0;
  int stopped_ = 0;
};

}  // namespace dlrun
