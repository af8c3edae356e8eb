// A cpuset cgroup per rank, which the rank's children cannot leave by resetting their affinity.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dlrun/environment.hpp"
#include "dlrun/placement.hpp"

namespace dlrun {

class RankCgroups {
 public:
  // Null, silently, unless this process was given a delegated cgroup v2 subtree with cpuset, outside Slurm. May move
  // this process and its parent, the launcher's front process, into a leaf of their own.
  static std::unique_ptr<RankCgroups> create(const std::vector<Placement>& ranks, const Environment& environment);

  // Removes the cgroups, which must be empty by then.
  ~RankCgroups();

  // Moves the calling process, a forked child, into its rank's cgroup. Throws if the kernel refuses.
  void enter(int local_rank) const;
};

}  // namespace dlrun
