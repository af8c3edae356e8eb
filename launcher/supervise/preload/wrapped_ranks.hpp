// Preloading for ranks that start through a wrapper, such as a shell script, `uv run` or a container's command. Runs in
// the agent process.
//
// Each rank's wrapper runs as it would without us. The Python that it starts calls the agent before doing anything
// else, and a process that is forked from the import takes over its variables, arguments and streams. The caller only
// waits, and then ends as that process has. A Python that never calls, or is turned away, runs its script itself.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "io/local_listener.hpp"
#include "supervise/preload/wrapped_python.hpp"

namespace dlrun {

class WrappedRanks {
 public:
  struct Notices {
    std::function<void(const std::string& reason)> turned_off;
    std::function<void(const ImportProcess& importer)> imported;
  };

  WrappedRanks(EventLoop& loop, const Options& options, Notices notices);

  // Tells the rank's processes where to call.
  void expect(int rank, RankProcess& process, const std::set<std::string>& own_variables);

  // By the id of each Python that waits.
  std::map<pid_t, pid_t> forked_for() const;

  void note_ended(pid_t child, int wait_status);
  void note_rank_ended(int rank);

  // Gives the processes that are to outlive the attempt.
  std::set<pid_t> end_attempt();

 private:
  struct Caller {
    Caller(EventLoop& loop, FileDescriptor connection) : socket(loop, std::move(connection)) {}

    Watch socket;
    std::optional<WrappedPython> python;
    pid_t forked = 0;
    std::optional<GroupKillSwitch> kill_switch;
  };
  using Callers = std::list<Caller>;

  void admit(FileDescriptor socket, pid_t pid);
  void serve_waiting();
  ImportProcess* find_import(const Import& wanted);
  void fork_for(Callers::iterator caller, ImportProcess& importer, const RankProcess& process) const;
  void turn_away(Callers::iterator caller, const std::string& reason);
  void say_if_nobody_called();

  EventLoop& loop_;
  const Options& options_;
  Notices notices_;
  LocalListener listener_;
  std::list<ImportProcess> importers_;  // One for each script that the wrapper runs.

  // Of the current attempt.
  std::map<int, RankProcess> expected_;
  std::set<std::string> own_variables_;
  Callers callers_;
  std::set<const ImportProcess*> in_use_;
  bool has_had_call_ = false;
  Timer no_call_timer_{loop_};
};

}  // namespace dlrun
