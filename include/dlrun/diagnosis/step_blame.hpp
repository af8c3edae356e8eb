// Blame for a plain run, whose evidence comes as snapshots of whole nodes rather than as one exit after another.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/diagnosis/blame.hpp"

namespace dlrun {

class StepBlame {
 public:
  explicit StepBlame(int world_size) : blame_(world_size, /*sees_output=*/false) {}

  // `failed_rank` is the one whose exit made a node report.
  void add(JobEvidence nodes, std::optional<int> failed_rank = std::nullopt);

  bool has_cause() const { return blame_.has_cause(); }
  bool knows_all_ranks() const { return std::ssize(blame_.evidence().ranks) >= blame_.evidence().world_size; }
  bool is_settled() const { return is_cancelled() || blame_.is_settled(); }

  // When most ranks have ended, the rest are more likely to be saving the model than waiting.
  bool few_have_left() const;

  // With no report if the step was cancelled.
  Verdict verdict() const;

  // For a step that has had no failure.
  std::vector<std::string> warnings() const;

 private:
  bool is_cancelled() const { return terminated_ > 1; }

  Blame blame_;
  std::set<int> ended_;
  int terminated_ = 0;
  std::vector<std::string> silent_hosts_;
};

}  // namespace dlrun
