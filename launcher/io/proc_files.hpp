// What the kernel's files tell about our ranks. They are read below `root`.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

namespace dlrun {

// How many processes the kernel has killed in our memory cgroup for want of memory. 0 where it does not say.
int count_oom_kills(const std::string& root = "");

// Whether the process is Slurm's, which then is the sender of a signal that the user asked Slurm for.
bool is_slurmstepd(pid_t pid);

struct WriteProgress {
  std::string written;  // Changes whenever the process has written anything.
  bool waits_for_disk = false;
  bool waits_for_reader = false;  // Of a pipe.
};

// For a child of ours.
WriteProgress read_write_progress(pid_t pid);

// Whether any of the processes has an established TCP connection.
bool has_connection(const std::set<pid_t>& pids);

// The connections of the listener on `port`, or nothing if there is none. Connecting to find out would count as one.
std::optional<int> count_connections(int port);

}  // namespace dlrun
