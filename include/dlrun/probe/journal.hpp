// A node's record of one run's ranks: a file in memory with a line of JSON for each start, each exit, and the last
// words of each Python that had any. It lasts as long as a process holds it, so it needs no resident process.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct RankStart {
  std::string run;  // As in JobEvidence, and so is the next.
  std::string name;
  std::string slurm_job;
  int world_size = 0;
  std::string host;
  std::string start_time;  // Of the process. note_start fills it in.
  std::string srun;        // In a plain run: where to report, as "ADDRESS PORT TOKEN".
};

// Gives the number of bytes written.
std::size_t note_start(int journal, int rank, int pid, RankStart start);
void note_exit(int journal, int rank, int wait_status);

struct LastWords {
  int pid = 0;  // As the process itself knows it, which differs in a container with process ids of its own.
  std::int64_t pipe_inode = 0;  // As in ProbeAnswer.
  std::int64_t at_ms = 0;       // By the node's monotonic clock.
  RankEvidence evidence;
};

class Journal {
 public:
  struct Rank {
    int pid = 0;
    RankStart start;
    std::optional<int> wait_status;
    std::vector<LastWords> last_words;

    // Those of the training process, among all the Pythons that the rank has run.
    RankEvidence choose_last_words(std::optional<int> status) const;
  };

  // `path` is a process's descriptor below /proc. The file is kept open, because the path vanishes when that process
  // exits. A journal that cannot be read has no ranks.
  explicit Journal(const std::string& path);

  // Reads what has been added.
  void update();

  std::uint64_t inode() const { return inode_; }
  const std::map<int, Rank>& ranks() const { return ranks_; }

 private:
  void read_line(std::string_view line);

  FileDescriptor file_;
  std::uint64_t inode_ = 0;
  std::size_t offset_ = 0;
  std::map<int, Rank> ranks_;
  std::map<int, std::vector<LastWords>> early_words_;  // A forked rank can end before its start is noted.
};

// Those that this user's processes on this host hold, and that have ranks.
std::vector<Journal> find_journals();

}  // namespace dlrun
