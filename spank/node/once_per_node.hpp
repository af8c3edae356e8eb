// Lets the tasks of a plain run, which have no coordinator, say a thing once for their node.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace dlrun::spank {

// Lies in memory that the node's tasks share.
class OncePerNode {
 public:
  // The first task to come with any lines says them. The others wait up to a second until it has, since Slurm kills
  // all tasks as soon as one of them exits with an error.
  void say(const std::vector<std::string>& lines);

 private:
  std::atomic<bool> is_claimed_;
  std::atomic<bool> was_said_;
};

}  // namespace dlrun::spank
