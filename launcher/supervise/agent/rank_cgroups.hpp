// Makes a cpuset cgroup for each rank, which the rank's children cannot leave by resetting their affinity. Runs in the
// agent process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/placement.hpp"

namespace dlrun {

class RankCgroups {
 public:
  // Null, silently, unless this process was given a delegated cgroup v2 subtree with cpuset, outside Slurm. Moves no
  // process. Files are below `root`.
  static std::unique_ptr<RankCgroups> create(const std::vector<Placement>& ranks, const Environment& environment,
                                             const std::string& root = "");

  RankCgroups(const RankCgroups&) = delete;
  RankCgroups& operator=(const RankCgroups&) = delete;

  // Removes the cgroups, which must be empty by then.
  ~RankCgroups();

  // Moves the calling process, a forked child, into its rank's cgroup. Throws if the kernel refuses.
  void enter(int local_rank) const;

  // A process enters by writing 0 to this.
  std::string members_file(int local_rank) const { return directories_.at(local_rank) + "/cgroup.procs"; }

 private:
  explicit RankCgroups(std::string parent) : parent_(std::move(parent)) {}
  bool make(const std::vector<Placement>& ranks);

  std::string parent_;
  std::vector<std::string> directories_;  // By local rank.
  bool enabled_cpuset_ = false;
};

}  // namespace dlrun
