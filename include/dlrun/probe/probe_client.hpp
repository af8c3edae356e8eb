// Asks the probes on this host, all at once. launcher/python/probe is the other side.
//
// Each Python below a rank listens on the abstract socket dlrun-probe/JOURNAL/RANK/PID/PIPE/PIPE_INODE. If its thread
// does not answer, as when another holds the GIL, SIGURG makes faulthandler write the stacks into that pipe.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct Question {
  bool only_progress = false;  // Leave out the record of collectives, and send no signal.
  Duration sample{};           // Watch the stacks for so long first.
};

struct ProbeAnswer {
  std::uint64_t journal = 0;    // Its inode.
  std::int64_t pipe_inode = 0;  // Tells this Python from all others. Its own id may repeat from container to container.
  RankEvidence evidence;
  int worker = -1;
  bool waits_for_child = false;
  bool has_torch = false;                   // It has imported PyTorch.
  std::optional<std::int64_t> began_at_ms;  // When this Python started, by the node's monotonic clock.
};

// Takes at most 3 s beyond the sampling. A process that has not answered is listed with its rank and id alone.
std::vector<ProbeAnswer> ask_probes(const std::set<std::uint64_t>& journals, Question question);

}  // namespace dlrun
