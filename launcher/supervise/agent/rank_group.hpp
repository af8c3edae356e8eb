// Starts, signals and reaps the processes of one attempt's local ranks. Runs in the agent process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "dlrun/diagnosis/evidence.hpp"
#include "io/child_process.hpp"
#include "io/process_tree.hpp"
#include "supervise/agent/input_copier.hpp"
#include "supervise/agent/rank_cgroups.hpp"
#include "supervise/output/input_requests.hpp"
#include "supervise/output/rank_output.hpp"
#include "supervise/preload/preloading.hpp"

namespace dlrun {

struct RankResources {
  const Environment& environment;
  RankOutput* output = nullptr;  // Null lets the ranks write to our own streams.
  InputCopier* input = nullptr;  // Null lets them share our input.
  const RankCgroups* cgroups = nullptr;
  pid_t foreground_group = 0;         // The terminal's, for a lone rank that is to behave as if it had been typed.
  Preloading* preloading = nullptr;   // Null executes each rank's program.
  InputRequests* requests = nullptr;  // Set where we have no input to share.
};

// Leaves the standard streams for the caller to fill in.
RankProcess describe_process(const PlannedRank& planned, const RankResources& resources);

class RankGroup {
 public:
  using Notify = std::function<void(const std::string&)>;

  RankGroup(EventLoop& loop, Notify notify) : notify_(std::move(notify)), retry_timer_(loop), tool_timer_(loop) {}

  // Throws if a rank's program cannot be executed.
  void start(const std::vector<PlannedRank>& ranks, const RankResources& resources);

  // A rank whose wrapper has exited runs on while the program in it uses the grace.
  int running() const;

  std::map<pid_t, int> ranks_by_pid() const;

  // The ranks' standard inputs, as read_open_file() names them.
  const std::set<std::string>& inputs() const { return inputs_; }

  // To each rank's training program, through any wrappers; see signal_recipients.hpp.
  void signal(int signal, bool to_stop);

  // These concern the tools of the wrap option, which write their reports when the program has ended.
  bool has_reporting_tool();
  bool kill_all_but_tools();
  std::set<pid_t> programs_under_tool(pid_t rank) const;  // Also those that have ended.

  bool is_stopping() const { return is_stopping_; }

  // Nothing if the child was not a rank.
  std::optional<RankExit> note_ended(pid_t child, int wait_status, RankOutput* output);

 private:
  struct Process {
    PlannedRank planned;
    bool leads_group = true;
    std::set<int> held_signals;   // Until a program in the wrapper handles them.
    std::vector<pid_t> programs;  // Under its tool, as last seen.
    std::set<pid_t> seen_programs;
    std::optional<Clock::time_point> reporting_since;  // Its tool has outlived the program.
    bool was_said = false;

    bool has_tool() const { return !seen_programs.empty(); }
  };

  void add(pid_t pid, const PlannedRank& planned, bool leads_group);
  ProcessTree read_tree();
  static std::vector<pid_t> programs_of(pid_t pid, const Process& process, const ProcessTree& tree);
  void follow_tools(Duration pause);
  void look_under_tools();
  void signal_groups(int signal);
  void stop(int signal);
  bool deliver_held_signals();
  void retry_held_signals(Duration waited);

  Notify notify_;
  Timer retry_timer_;
  Timer tool_timer_;
  const Preloading* preloading_ = nullptr;
  bool is_stopping_ = false;
  std::map<pid_t, Process> ranks_;
  std::set<std::string> inputs_;
  std::vector<pid_t> stopping_programs_;
  std::list<GroupKillSwitch> kill_switches_;  // For the ranks' children, in case both of our processes are killed.
};

}  // namespace dlrun
