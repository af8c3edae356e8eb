// Starts and directs the Python process that imports the modules of --preload and forks the node's ranks. Runs in the
// agent process. python/probe/dlrun_preload.py is the other side, and describes the protocol.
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
};

class Preloader {
 public:
  // `settled` is called when an import has ended, well or badly.
  Preloader(EventLoop& loop, const Options& options, Callback settled);
  Preloader(const Preloader&) = delete;
  Preloader& operator=(const Preloader&) = delete;
  ~Preloader() { end_process(); }

  // Begins an import unless the last one suits these ranks. False while it goes on. Throws for bad input.
  bool load(const std::vector<RankProcess>& ranks);

  // Once loaded: why the ranks must start the ordinary way, if they must. That then holds for the whole job.
  const std::optional<std::string>& obstacle() const { return obstacle_; }

  // The ranks are our own children when this returns.
  std::vector<pid_t> fork(const std::vector<RankProcess>& ranks);

  std::set<pid_t> processes() const { return pid_ != 0 ? std::set{pid_} : std::set<pid_t>(); }
  void note_ended(pid_t child, int wait_status);

 private:
  enum class Phase { kNone, kProbing, kImporting, kLoaded };

  bool suits(const RankProcess& parent) const;
  void start_process(Phase phase);
  void read_report();
  void settle(std::optional<std::string> obstacle);
  void end_process();
  std::optional<std::string> find_rank_readers(const std::vector<RankProcess>& ranks) const;

  EventLoop& loop_;
  const Options& options_;
  Callback settled_;
  Phase phase_ = Phase::kNone;
  RankProcess parent_;
  pid_t pid_ = 0;
  std::optional<Watch> socket_;
  std::map<std::string, std::string> readers_;  // Variables that the import looked up, and the module that did.
  std::string missing_module_;
  std::optional<std::string> obstacle_;
};

}  // namespace dlrun
