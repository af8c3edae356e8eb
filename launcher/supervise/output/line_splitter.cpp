#include "supervise/output/line_splitter.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace dlrun {

std::string LineSplitter::feed(std::string_view bytes) {
  const std::size_t whole = bytes.rfind('\n') + 1;
  holds_return_ = (holds_return_ && whole == 0) || bytes.find('\r', whole) != std::string_view::npos;
  if (whole == 0) {
    unfinished_ += bytes;
    return unfinished_.size() > kMaxWholeLine ? take_unfinished() : "";
  }
  std::string lines = std::exchange(unfinished_, std::string(bytes.substr(whole)));
  lines += bytes.substr(0, whole);
  return labelled(std::move(lines));
}

bool ends_with_debuggers_prompt(std::string_view text) {
  const auto is_at_end = [text](std::string_view prompt) { return text.ends_with(prompt); };
  return std::ranges::any_of(std::array{"(Pdb) ", "(Pdb++) ", "ipdb> ", "(gdb) ", "(cuda-gdb) "}, is_at_end);
}

std::string LineSplitter::take_unfinished() {
  holds_return_ = false;
  return labelled(std::exchange(unfinished_, {}));
}

std::string LineSplitter::finish() { return holds_unfinished() || mid_line_ ? feed("\n") : ""; }

std::string LineSplitter::labelled(std::string text) {
  if (text.empty()) return text;
  bool at_start = !std::exchange(mid_line_, !text.ends_with('\n'));
  if (label_.empty()) return text;
  at_start |= std::exchange(after_return_, text.ends_with('\r')) && !text.starts_with('\n');

  std::string result;
  result.reserve(text.size() + text.size() / 4 + label_.size());
  std::string_view rest = text;
  // A carriage return draws over the label too. Searching for it afresh on each line would halve the speed.
  const bool has_returns = rest.find('\r') != std::string_view::npos;
  while (!rest.empty()) {
    std::size_t size = std::min(has_returns ? rest.find_first_of("\r\n") : rest.find('\n'), rest.size() - 1) + 1;
    if (rest.substr(size - 1, 2) == "\r\n") ++size;
    const std::string_view piece = rest.substr(0, size);
    if (at_start && piece != "\r") result += label_;
    result += piece;
    rest.remove_prefix(size);
    at_start = true;
  }
  return result;
}

}  // namespace dlrun
