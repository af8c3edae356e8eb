// This machine's processes as /proc shows them: who started whom, and what each does with a signal.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace dlrun {

struct ProcessInfo {
  pid_t pid = 0;
  std::vector<std::string> command;  // Empty if the process has ended.
  std::string executable;            // Without its directory. Empty if the kernel does not tell us.
  std::string input;                 // Such as /dev/null or pipe:[4711].
  int threads = 0;
  std::uint64_t caught = 0;  // A bit for each signal.
  std::uint64_t ignored = 0;
  std::uint64_t blocked = 0;
  bool is_asleep = false;
  bool waits_for_signals = false;  // In sigwait, which hides those that it waits for from `blocked`.

  bool catches(int signal) const { return (caught >> (signal - 1) & 1) != 0; }
  bool ignores(int signal) const { return (ignored >> (signal - 1) & 1) != 0; }
  bool blocks(int signal) const { return (blocked >> (signal - 1) & 1) != 0; }
};

ProcessInfo read_process(pid_t pid);

// Whether `command` is longer than `words`, and ends with them. Directories do not count.
bool ends_with_words(const std::vector<std::string>& command, std::span<const std::string> words);

// What a process has open as `fd`, such as /dev/null, pipe:[4711] or socket:[4712]. Empty if nothing.
std::string read_open_file(pid_t pid, int fd);

// The mount that is the process's root directory, which differs inside a container. Empty if the process has ended.
std::string read_root_mount(pid_t pid);

// Reads each process's parent once. Not every kernel lists a process's children.
class ProcessTree {
 public:
  // A key of `forked_for` only waits for the process that is its value, which therefore takes its place.
  explicit ProcessTree(std::map<pid_t, pid_t> forked_for = {});

  pid_t acting_for(pid_t pid) const { return forked_for_.contains(pid) ? forked_for_.at(pid) : pid; }

  // Those that have not ended.
  std::vector<ProcessInfo> children(pid_t parent) const;

  // Also those that have ended, or are in the middle of an exec.
  bool has_children(pid_t parent) const { return children_.contains(parent); }

 private:
  std::map<pid_t, pid_t> forked_for_;
  std::multimap<pid_t, pid_t> children_;
};

}  // namespace dlrun
