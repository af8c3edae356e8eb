// The agent's end of its ranks' probes: holds their two files, keeps the journal, and asks them on threads of its own.
// Runs in the agent process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "dlrun/job/options.hpp"
#include "dlrun/job/rank_files.hpp"
#include "dlrun/probe/journal.hpp"
#include "dlrun/probe/probe_client.hpp"
#include "io/file_thread.hpp"

namespace dlrun {

class RankProbes {
 public:
  using Answer = std::function<void(JobEvidence)>;

  RankProbes(EventLoop& loop, const Options& options);

  const ProbeFiles& files() const { return files_; }

  // Empties the journal, before an attempt's ranks start.
  void clear();

  // `found_alone` may be called once, with the ranks that have long been training outside any process group.
  void note_started(const std::map<pid_t, int>& ranks_by_pid, const RankStart& start, const Answer& found_alone);

  // Whether an exception has ended one of these processes of the rank.
  bool has_raised(int rank, const std::set<pid_t>& programs);

  // Gives the rank's last words.
  RankEvidence note_ended(int rank, int wait_status);

  void ask(Question question, Answer answer);

 private:
  void look_for_lone_ranks(Duration pause, bool were_alone, const Answer& found_alone);

  EventLoop& loop_;
  FileDescriptor archive_;
  FileDescriptor journal_file_;
  ProbeFiles files_;
  std::string journal_path_;
  std::optional<Journal> journal_;
  std::list<FileThread> threads_;  // One for each open question, since sampling takes long.
  Timer lone_timer_{loop_};
};

}  // namespace dlrun
