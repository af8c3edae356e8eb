// Cuts one rank's stream into pieces that can be mixed with other streams' without tearing a line. Runs in the agent
// process.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace dlrun {

// A longer line is passed on in pieces, which bounds our memory.
inline constexpr std::size_t kMaxWholeLine = std::size_t{16} << 20;

bool ends_with_debuggers_prompt(std::string_view text);

class LineSplitter {
 public:
  explicit LineSplitter(std::string label = "") : label_(std::move(label)) {}

  // The lines that `bytes` complete, each behind the label.
  std::string feed(std::string_view bytes);

  bool holds_unfinished() const { return !unfinished_.empty(); }
  bool holds_progress_bar() const { return holds_return_; }
  bool holds_debuggers_prompt() const { return ends_with_debuggers_prompt(unfinished_); }
  bool is_mid_line() const { return mid_line_; }

  // The unfinished line as it stands: a prompt, or a progress bar.
  std::string take_unfinished();

  // At the end of the stream: the rest, with a newline.
  std::string finish();

 private:
  std::string labelled(std::string text);

  std::string label_;
  std::string unfinished_;
  bool holds_return_ = false;  // Kept, since searching a long line after each piece would be quadratic.
  bool mid_line_ = false;      // The start of the current line has been passed on.
  bool after_return_ = false;
};

}  // namespace dlrun
