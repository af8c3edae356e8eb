// Carries out the preload option on one node. Ranks whose program is Python are forked in place of being executed.
// The others are executed, and left to WrappedRanks. Runs in the agent process.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervise/preload/import_process.hpp"
#include "supervise/preload/wrapped_ranks.hpp"

namespace dlrun {

class Preloading {
 public:
  using Notify = std::function<void(const std::string&)>;

  Preloading(EventLoop& loop, const Options& options, Callback loaded, Notify notify);

  // Begins an import unless the last one suits these ranks. While this is false, ask again after `loaded`. Throws for
  // bad input.
  bool load(const std::vector<RankProcess>& ranks);

  // Once loaded: either fork() makes the ranks, or each is executed after expect_python().
  bool forks_ranks() const { return !wrapped_ && !is_off_; }
  std::vector<pid_t> fork(const std::vector<RankProcess>& ranks) { return importer_.fork(ranks); }
  void expect_python(int rank, RankProcess& process);

  // As in WrappedRanks.
  std::map<pid_t, pid_t> forked_for() const;
  void note_ended(pid_t child, int wait_status);
  void note_rank_ended(int rank);
  std::set<pid_t> end_attempt();

 private:
  void say_turned_off(const std::string& reason) const;
  void say_left_out(const ImportProcess& importer) const;

  EventLoop& loop_;
  const Options& options_;
  Notify notify_;
  ImportProcess importer_;
  bool is_off_ = false;  // For the whole job.
  std::set<std::string> own_variables_;
  std::optional<WrappedRanks> wrapped_;
};

}  // namespace dlrun
