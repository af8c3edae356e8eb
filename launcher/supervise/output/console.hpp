// Writes the ranks' output and our own messages to this process's stdout and stderr, keeping lines apart. The main
// process and the agent process each have one.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "io/writer_thread.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

bool is_same_file(int one, int other);

// The words for output that is lost. They go with exit code 125, unless the job has failed anyway.
std::string describe_unwritten(std::size_t bytes, std::string_view reason);

class Console {
 public:
  // `reader_gone` is called once, when a pipe's reader has left, as `head` does.
  Console(WriterThread& writer, Callback reader_gone);

  // Ends another rank's unfinished line first. `written` is called even if the bytes could not be written.
  void write(Output output, Callback written);
  void say(const std::string& text);

  // Calls back once all that was given so far has been written.
  void flush(Callback flushed);

  // Set if output could not be written for any reason but a reader that left.
  std::optional<std::string> describe_loss() const;

 private:
  struct Author {
    int fd = 0;
    int rank = 0;
    bool operator==(const Author&) const = default;
  };

  void note_failure(int fd, int error, std::size_t size);

  WriterThread& writer_;
  Callback reader_gone_;
  bool streams_share_a_file_;
  std::array<std::optional<Author>, 2> open_line_;
  int first_error_ = 0;
  std::size_t lost_bytes_ = 0;
};

}  // namespace dlrun
