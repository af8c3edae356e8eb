// Which of a job's GPUs its runs have claimed. The claims are names of abstract sockets on this host.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"

namespace dlrun::slurm {

// By their place among the job's GPUs on a node.
using Gpus = std::vector<int>;

// A run that takes all of a node's GPUs claims so many, and need not ask how many there are.
inline constexpr int kMostGpus = 256;

class ClaimRegister {
 public:
  explicit ClaimRegister(const Environment& environment);

  // Runs that start together take turns. One that is stopped in its turn does not hold up the others for ever.
  FileDescriptor take_turn() const;

  // For each host, a GPU appears as often as it is claimed.
  std::map<std::string, Gpus> read() const;

  // The claim lasts while these are open.
  std::vector<FileDescriptor> make(const std::map<std::string, Gpus>& chosen) const;

  void sort_as_in_job(std::vector<Host>& hosts) const;

 private:
  std::string prefix_;
  std::vector<std::string> hosts_;
};

}  // namespace dlrun::slurm
