// Starts and directs one Python process that imports the modules of --preload and forks ranks. Runs in the agent
// process. python/probe/dlrun_preload.py is the other side, and describes the protocol.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "dlrun/job/placement.hpp"
#include "io/child_process.hpp"

namespace dlrun {

// All that makes a process a rank, whether it is executed or forked.
struct RankProcess {
  ChildSpec spec;
  Placement placement;
  std::string cgroup_members;  // The file through which it enters its cgroup, if it has one.
  pid_t replaces = 0;          // A Python that a wrapper has started, whose limits, CPUs and priority it takes over.
};

struct Import {
  RankProcess process;                  // With only the variables that the ranks share.
  std::set<std::string> own_variables;  // The others.

  // Only for a Python that a wrapper has started.
  std::string directory;
  std::size_t script_arguments = 0;    // So many words at the end of the command may differ between the ranks.
  std::vector<std::string> container;  // The words that lead into its container, if it has one.
  Environment outer_environment;       // For those.

  bool is_for_same_script(const Import& other) const;
};

class ImportProcess {
 public:
  // `settled` is called when an import has ended, well or badly.
  ImportProcess(EventLoop& loop, const Options& options, Callback settled);
  ImportProcess(const ImportProcess&) = delete;
  ImportProcess& operator=(const ImportProcess&) = delete;
  ~ImportProcess() { end(); }

  void start(Import request);
  void end();
  const Import& request() const { return request_; }
  bool is_importing() const { return phase_ == Phase::kProbing || phase_ == Phase::kImporting; }

  // Whether it is alive, and has imported just what it would for `wanted`.
  bool suits(const Import& wanted) const;

  // Once settled: why no rank can be forked from it, if so.
  const std::optional<std::string>& obstacle() const { return obstacle_; }
  const std::string& missing_module() const { return missing_module_; }
  const std::string& left_out() const { return left_out_; }  // By preload=auto, in words.

  // The ranks are our own children when this returns.
  std::vector<pid_t> fork(const std::vector<RankProcess>& ranks);

  pid_t pid() const { return pid_; }
  void note_ended(pid_t child, int wait_status);

 private:
  enum class Phase { kNone, kProbing, kImporting, kLoaded };

  void start_process(Phase phase);
  void read_report();
  void settle(std::optional<std::string> obstacle);

  EventLoop& loop_;
  const Options& options_;
  Callback settled_;
  Phase phase_ = Phase::kNone;
  Import request_;
  pid_t pid_ = 0;
  std::optional<Watch> socket_;
  std::map<std::string, std::string> readers_;  // Variables that the import looked up, and the module that did.
  std::string missing_module_;
  std::string left_out_;
  std::optional<std::string> obstacle_;
};

}  // namespace dlrun
