// Reads lines of this process's standard input for ranks on other hosts. Runs in the main process.
//
// It reads only what a rank has asked for. The rest stays for ranks on this host, and for whatever runs after dlrun.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "io/event_loop.hpp"

namespace dlrun {

// A descriptor that is readable when the standard input is.
FileDescriptor watch_input();

class InputLines {
 public:
  using Reader = std::function<void(std::string line)>;

  explicit InputLines(EventLoop& loop) : loop_(loop) {}

  // The line is empty at the end of the input. The latest reader comes first, since its prompt is the one on the
  // screen.
  void read(Reader reader);

  void forget_readers() { readers_.clear(); }

 private:
  void read_available();

  EventLoop& loop_;
  std::optional<Watch> input_;
  bool is_waiting_ = false;
  std::vector<Reader> readers_;
  std::string line_;
};

}  // namespace dlrun
