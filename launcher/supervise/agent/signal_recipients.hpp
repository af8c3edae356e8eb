// Finds the processes of a rank that a signal is meant for. Runs in the agent process.
//
// A rank is often a wrapper around the training program: a shell script, `conda run`, `uv run`, a container. Most
// wrappers die of a signal, and so do the program's data loaders. So the search goes down through the wrappers, stops
// at each program, and takes those that have a handler. A script with a trap of its own is left to pass the signal on.
#pragma once

#include <sys/types.h>

#include <vector>

#include "io/process_tree.hpp"

namespace dlrun {

struct Recipients {
  std::vector<pid_t> to_signal;  // None if the signal should wait, since no program in the wrapper handles it yet.
  std::vector<pid_t> to_await;   // Programs that may still be saving when their wrapper has exited.
};

// A signal that is `to_stop` never waits. If nothing handles it, it ends the wrappers too, lest they start more.
Recipients find_recipients(const ProcessTree& tree, pid_t rank, int signal, bool to_stop);

// For a rank under the wrap option. False once it has executed the program, as env and numactl do.
bool is_tool(pid_t rank, const std::vector<std::string>& program);

// The processes that run `program` under such a tool. None while it has yet to start, and once it has ended.
std::vector<pid_t> find_programs_under_tool(const ProcessTree& tree, pid_t rank,
                                            const std::vector<std::string>& program);

}  // namespace dlrun
