// A node's evidence for or against a hang: its heartbeat file, and its ranks' Python stacks.
#pragma once

#include <optional>
#include <string>

#include "supervise/node_plan.hpp"

namespace dlrun {

// Owns a private directory for one attempt.
class HangProbe {
 public:
  explicit HangProbe(const Environment& environment);
  HangProbe(const HangProbe&) = delete;
  HangProbe& operator=(const HangProbe&) = delete;
  ~HangProbe();

  // Adds what makes the rank answer SIGURG with its stack, and tells it where the heartbeat file is.
  void equip(PlannedRank& planned, const Environment& inherited) const;

  // Nothing if no rank has touched the file.
  std::optional<Duration> since_heartbeat() const;

  std::string read_stack(int rank) const;

 private:
  std::string stack_file(int rank) const;

  std::string directory_;
};

}  // namespace dlrun
