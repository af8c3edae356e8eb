// A node's evidence for or against a hang: its heartbeat file, and its ranks' Python stacks.
#pragma once

#include <optional>
#include <string>

#include "supervise/agent/python_hook.hpp"
#include "supervise/launch/local_ranks.hpp"

namespace dlrun {

// For one attempt.
class HangEvidence {
 public:
  explicit HangEvidence(const PythonHook& hook);

  // Adds what makes the rank answer SIGURG with its stack, and tells it where the heartbeat file is.
  void equip(PlannedRank& planned, const Environment& environment) const;

  // Nothing if no rank has touched the file.
  std::optional<Duration> since_heartbeat() const;

  std::string read_stack(int rank) const;

 private:
  const PythonHook& hook_;
  std::string heartbeat_;
};

}  // namespace dlrun
