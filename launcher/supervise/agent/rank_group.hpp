// Starts, signals and reaps the processes of one attempt's local ranks. Runs in the agent process.
#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "dlrun/diagnosis/evidence.hpp"
#include "supervise/agent/input_copier.hpp"
#include "supervise/agent/preloader.hpp"
#include "supervise/agent/rank_cgroups.hpp"
#include "supervise/output/rank_output.hpp"

namespace dlrun {

struct RankResources {
  const Environment& environment;
  RankOutput* output = nullptr;  // Null lets the ranks write to our own streams.
  InputCopier* input = nullptr;  // Null lets them share our input.
  const RankCgroups* cgroups = nullptr;
  pid_t foreground_group = 0;      // The terminal's, for a lone rank that is to behave as if it had been typed.
  Preloader* preloader = nullptr;  // Null executes each rank's program.
};

// Leaves the standard streams for the caller to fill in.
RankProcess describe_process(const PlannedRank& planned, const RankResources& resources);

class RankGroup {
 public:
  // Throws if a rank's program cannot be executed.
  void start(const std::vector<PlannedRank>& ranks, const RankResources& resources);

  // A shell dies of a signal at once, so its rank runs on while the program in it uses the grace.
  int running() const;

  std::map<pid_t, int> ranks_by_pid() const;

  // A signal goes to the rank alone, since its data loaders would die of it. But one that is `to_stop` also goes to
  // a shell's children, since a shell passes nothing on.
  void signal(int signal, bool to_stop);

  // Nothing if the child was not a rank.
  std::optional<RankExit> note_ended(pid_t child, int wait_status, RankOutput* output);

 private:
  struct Process {
    PlannedRank planned;
    bool leads_group = true;
  };

  std::map<pid_t, Process> ranks_;
  std::set<pid_t> stopping_shells_;  // Their process groups.
};

}  // namespace dlrun
