// What the kernel's files tell about our ranks. They are read below `root`.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

namespace dlrun {

// How many processes the kernel has killed in our memory cgroup for want of memory. 0 where it does not say.
int count_oom_kills(const std::string& root = "");

// The processes that a signal or a debugger has stopped, and the leaders of their sessions.
std::set<pid_t> stopped_processes_and_sessions();

// The connections of the listener on `port`, or nothing if there is none. Connecting to find out would count as one.
std::optional<int> count_connections(int port);

}  // namespace dlrun
