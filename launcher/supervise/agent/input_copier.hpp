// Gives each local rank all of our standard input, as srun does for its tasks. Runs in the agent process.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "io/event_loop.hpp"

namespace dlrun {

class InputCopier {
 public:
  explicit InputCopier(EventLoop& loop);

  // What a rank's stdin is to be. Call for all ranks before the loop runs again.
  FileDescriptor open();

 private:
  struct Reader {
    std::unique_ptr<Watch> pipe;  // Null once it has had everything, or has gone.
    std::string backlog;
  };

  void read();
  void feed(Reader& reader);
  void read_on_if_room();

  EventLoop& loop_;
  Watch input_;  // Readable when the standard input is.
  std::deque<Reader> readers_;
  bool reading_ = false;
  bool ended_ = false;
};

// For a task with nothing to do. slurmstepd keeps the input of a task that has exited, and after 1,024 messages gives
// the others no more. So a child reads on until the input, or the step, ends.
[[noreturn]] void exit_discarding_input();

}  // namespace dlrun
