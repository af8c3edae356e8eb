// What the command line asked for, as a value. The main process and the agent process have the same one, on every node.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"
#include "dlrun/job/job.hpp"

namespace dlrun {

struct Program {
  enum class Kind { kGuess, kScript, kModule, kDirect };
  Kind kind = Kind::kGuess;
  std::vector<std::string> words;
};

// torchrun's notation: 1 is stdout, 2 is stderr and 3 is both, for all local ranks or for some.
struct StreamChoice {
  int for_all = 0;
  std::map<int, int> by_local_rank;

  bool is_empty() const { return for_all == 0 && by_local_rank.empty(); }
  bool has(int local_rank, int fd) const {
    const auto own = by_local_rank.find(local_rank);
    return ((own != by_local_rank.end() ? own->second : for_all) & fd) != 0;
  }
};

struct OutputRules {
  bool label = false;
  StreamChoice redirects;
  StreamChoice tee;
  std::set<int> shown_local_ranks;                       // Empty shows all.
  std::array<std::vector<std::string>, 2> copied_lines;  // For stdout and stderr: what a line must contain.

  bool needs_log_directory() const {
    return !redirects.is_empty() || !tee.is_empty() || !copied_lines[0].empty() || !copied_lines[1].empty();
  }
};

// etcd counts in whole seconds, so a shorter lease would leave no time to stop the ranks.
inline constexpr Duration kShortestLease = std::chrono::seconds(5);

struct Launch {
  ClusterQuery query;  // With the options, and the environment.
  Settings settings;   // The options.
  Settings given;      // With the flags too, from which an agent makes the same Launch.
  Program program;
  OutputRules output;
  std::string role = "default";
  std::vector<int> stop_signals = Request().stop_signals;
  std::string local_addr;
  Duration join_timeout = std::chrono::minutes(10);
  Duration last_call = std::chrono::seconds(30);
  std::string etcd_prefix = "/dlrun";
  Duration lease_time = std::chrono::seconds(20);
  bool dry_run = false;
  bool json = false;
  bool is_guarded = false;                    // We are inside a rank that has kNestedLaunchVariable.
  std::vector<std::string> unknown_settings;  // From a newer coordinator or plugin.
  std::vector<std::string> without_effect;    // Flags that were given, and mean nothing here.

  const Options& options() const { return query.options; }
  const Environment& environment() const { return query.environment; }

  // Whether the grace also bounds a stop that Slurm has begun. A job that requeues has until its time limit to save.
  bool grace_was_given() const { return settings.contains("grace") && options().requeues == 0; }
};

}  // namespace dlrun
