// Evidence of ranks that never ran, for the tests and the benchmark of the diagnosis.
#pragma once

#include <algorithm>
#include <string>

#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

// It has queued so many all_reduces in the default group, the last of them a minute ago.
inline RankEvidence made_up_rank(int rank, int world_size, int queued, bool waits) {
  const Stack waiting{{"/lib/python3/torch/distributed/distributed_c10d.py", 9, "all_reduce"},
                      {"/a/train.py", 52, "<module>"}};
  return {.rank = rank,
          .host = "gpu" + std::to_string(1 + rank / 8),
          .pid = 100 + rank,
          .stack = waits ? waiting : Stack{{"/a/data.py", 88, "load"}},
          .has_met = true,
          .groups = {{.name = "nccl:0",
                      .size = world_size,
                      .stride = 1,
                      .queued = queued,
                      .finished = queued - (waits ? 1 : 0),
                      .age_ms = 60000,
                      .usual_pause_ms = 100,
                      .kinds = {{"all_reduce", 1024, "Float"}},
                      .calls = std::vector<int>(std::min(queued, 256))}}};
}

// All wait in number 812, which one has not reached.
inline JobEvidence job_with_rank_behind(int world_size, int behind) {
  JobEvidence job{.world_size = world_size};
  for (int rank = 0; rank < world_size; ++rank) {
    job.ranks.push_back(made_up_rank(rank, world_size, rank == behind ? 811 : 812, rank != behind));
  }
  return job;
}

}  // namespace dlrun
