// Gets lines from the coordinator's standard input for ranks that have none, as over ssh. Runs in the agent process.
//
// A Python asks through a socket: see python/probe/dlrun_input.py. A rank under gdb reads a pipe instead,
// which gets a line whenever the rank has shown a debugger's prompt.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>

#include "io/local_listener.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

class InputRequests {
 public:
  InputRequests(EventLoop& loop, std::function<void(int rank)> ask);

  const std::string& socket_name() const { return listener_.name(); }

  // What such a rank's stdin is to be.
  FileDescriptor open_pipe(int rank);
  void note_prompt(int rank);

  void deliver(const Input& input);

  // At the end of an attempt.
  void clear();

 private:
  void admit(FileDescriptor socket);

  EventLoop& loop_;
  std::function<void(int)> ask_;
  LocalListener listener_;
  std::list<Watch> callers_;                    // They have yet to name their rank.
  std::multimap<int, FileDescriptor> waiting_;  // By rank, as is the next.
  std::map<int, FileDescriptor> pipes_;
};

}  // namespace dlrun
