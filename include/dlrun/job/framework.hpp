// A framework is a few pure functions, one file in launcher/core/frameworks/ and one line in its table.
#pragma once

#include <csignal>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/job.hpp"

namespace dlrun {

struct FrameworkVariables {
  Environment identity;  // Says who the rank is, and always overwrites.
  Environment tuning;    // Yields to a value that the user set.
  std::vector<std::string> unset;
  std::vector<std::string> argv;  // Empty for the user's command.
  std::string role;               // Empty where all ranks have the same.
  std::string refusal;            // Why the rank cannot start with its GPUs, which are unknown until a node plans it.
  std::map<std::string, int> least_threads;  // Tuning for a rank that is bound to fewer CPUs than this.
};

// What must be known before there are nodes.
struct FrameworkNeeds {
  int ranks_per_node = 0;           // Unless the user gives a count. 0 for one per GPU.
  int extra_on_first_node = 0;      // Only in a supervised run.
  bool takes_several_gpus = false;  // So fewer ranks than GPUs leave none idle.
  bool lists_peers = false;         // Each node's address, and a port for each rank.
  bool numeric_master = false;      // It cannot take a name for the master's address.
  bool supervised = false;
  bool shares_node = false;  // The framework deals out a node's GPUs and CPUs itself, so each rank has them all.
  bool needs_token = false;
  bool runs_helper = false;   // Its ranks start with a Python module of ours.
  int save_signal = SIGTERM;  // On which it saves a checkpoint.

  // Whether fewer ranks than GPUs on a node leave some idle.
  bool counts_on_rank_per_gpu(int ranks) const { return ranks_per_node == 0 && (!takes_several_gpus || ranks > 1); }
};

struct Framework {
  std::string_view name;
  Job (*layout)(Request request);  // Throws, with the fix, for a layout that the framework cannot use.
  FrameworkVariables (*environment)(const Job& job, const Rank& rank);
  FrameworkNeeds (*needs)(const Options& options) = nullptr;  // Null for none.
  std::string_view own_options;                               // Which of "servers trainers groups" it takes.
};

// The value of the framework option that leaves a launch alone.
inline constexpr std::string_view kFrameworkOff = "off";

}  // namespace dlrun
