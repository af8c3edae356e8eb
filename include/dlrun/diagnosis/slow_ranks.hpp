// Finds the ranks that hold the others up, from sampled stacks. In a group whose members do the same work, the slow
// one is the one that waits least. Each rank's shares are of its own time, so no two clocks are compared.
#pragma once

#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/suspects.hpp"

namespace dlrun {

struct SlowRanks {
  std::vector<Suspect> suspects;  // The slowest first.
  int compared = 0;               // How many ranks had a peer to be compared with.
};

SlowRanks find_slow_ranks(const JobEvidence& job);

}  // namespace dlrun
