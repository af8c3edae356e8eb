// Reads the small text files of /proc and /sys.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// Empty if it cannot be read.
std::string file_text(const std::string& path);

// The rest of the first line that starts with `label`.
std::string field(std::string_view text, std::string_view label);

bool has_word(const std::vector<std::string_view>& words, std::string_view word);

// Sorted. None if the directory cannot be read.
std::vector<std::string> directory_entries(const std::string& path);

struct ProcessStat {
  bool is_stopped = false;  // By a signal or a debugger.
  pid_t parent = 0;
  pid_t session = 0;
  bool is_traced = false;          // It is a debugger that has stopped it.
  std::string start_time;          // Tells it from a later process with the same id.
  std::optional<int> wait_status;  // If it has ended, and has not been reaped.
};

// Nothing if there is no such process.
std::optional<ProcessStat> read_process_stat(pid_t pid);
std::map<pid_t, ProcessStat> read_all_processes();

// Empty if the path is no link, or cannot be read.
std::string link_target(const std::string& path);

// In a user namespace, which is how enroot and Apptainer run a container without root. enroot leaves no other mark.
bool is_in_rootless_container();

struct CgroupPath {
  std::string path;  // From the top of its hierarchy.
  bool is_v2 = false;
};

// This process's cgroup in the v1 hierarchy that has `controller`, or else its v2 cgroup. Reads below `root`.
std::optional<CgroupPath> own_cgroup(const std::string& root, std::string_view controller);

}  // namespace dlrun
