// Reads the files that tell whether a node's ranks hang: the heartbeat file, and each rank's Python stack. Runs in the
// agent process.
#pragma once

#include <optional>
#include <string>

#include "dlrun/base/time.hpp"
#include "supervise/agent/python_hook.hpp"

namespace dlrun {

// For one attempt.
class HangEvidence {
 public:
  // Makes the files that plan_rank tells these ranks about.
  HangEvidence(const PythonHook& hook, int first_rank, int rank_count);

  // Nothing if no rank has touched the file.
  std::optional<Duration> since_heartbeat() const;

  std::string read_stack(int rank) const;

 private:
  const PythonHook& hook_;
  std::string heartbeat_;
};

}  // namespace dlrun
