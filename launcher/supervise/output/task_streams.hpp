// Gives each rank of a supervised srun the stdout and stderr of the Slurm task that it stands for, where --output or
// --error tells tasks apart. Slurm has opened those files, so its patterns and --open-mode keep their meaning.
//
// A node's first task becomes the agent. Each of the others sends its two descriptors to the agent process, over an
// abstract Unix socket, and exits. Both sides check that the other is the same user.
#pragma once

#include <array>
#include <map>
#include <optional>

#include "dlrun/base/environment.hpp"
#include "io/awake_timer.hpp"
#include "io/event_loop.hpp"

namespace dlrun {

// Runs in a task that is not the agent. Does nothing unless the step's output is per task.
void send_task_streams(const Environment& environment);

// Runs in the agent process.
class TaskStreams {
 public:
  // Listens if the step's output is per task.
  TaskStreams(EventLoop& loop, const Environment& environment);

  // Whether all have come. If not, ask again after `changed`. Throws if they cannot come, or have taken too long.
  bool are_complete(Callback changed);

  // Where this rank's stdout or stderr goes. Nothing if that is the console.
  std::optional<int> find(int local_rank, int fd) const;

 private:
  void accept();

  int task_count_ = 0;
  int error_ = 0;
  std::map<int, std::array<FileDescriptor, 2>> streams_;  // By the task's number on its node.
  std::optional<Watch> listener_;
  Callback changed_;
  AwakeTimer timer_;
};

}  // namespace dlrun
