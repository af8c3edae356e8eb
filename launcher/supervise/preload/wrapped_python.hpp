// Reads a Python that a rank's wrapper has started, and that waits at its start to be told whether a forked process
// will run its script. python/probe/dlrun_wrapped.py is that Python's side.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supervise/preload/import_process.hpp"

namespace dlrun {

struct WrappedPython {
  int rank = 0;
  pid_t pid = 0;
  bool shares_process_ids = false;  // With us. In a container it may have its own.
  std::string directory;
  std::size_t script_arguments = 0;
  std::vector<std::string> argv;
  Environment environment;
  std::vector<FileDescriptor> streams;
};

// Nothing if it has gone, or is no Python of ours.
std::optional<WrappedPython> read_wrapped_python(int socket, pid_t pid);

// False for a Python that is part of the wrapper, such as conda's own or a `python -c` that a script asks for a port.
bool is_ranks_program(const WrappedPython& python, const std::vector<std::string>& command);

// Why a forked process could not take its place, if so.
std::optional<std::string> find_obstacle(const WrappedPython& python, const std::vector<std::string>& command);

// The words of `command` that lead into its container. None if it sees our own files.
std::vector<std::string> find_container(const WrappedPython& python, const std::vector<std::string>& command);

}  // namespace dlrun
