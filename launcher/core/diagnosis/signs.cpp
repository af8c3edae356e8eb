#include "dlrun/diagnosis/signs.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

using Phrases = std::span<const std::string_view>;

// NCCL's watchdog sleeps for a minute between its message and its abort. After a time-out its monitor may take eight.
constexpr Duration kLostPeerLifetime = std::chrono::seconds(90);
constexpr Duration kTimeOutLifetime = std::chrono::minutes(10);
constexpr std::size_t kLongestLine = 4096;
constexpr std::size_t kLinesOfAnError = 8;

constexpr std::array<std::string_view, 23> kSignsOfLostPeer{
    "Connection closed by peer", "Connection reset by peer", "Connection was likely closed", "DistNetworkError",
    "DistStoreError", "Broken pipe", "Read error [", "connectFullMesh failed", "ncclRemoteError",
    "remote process exited", "Socket closed", "another task died", "communicator was aborted", "socketStartConnect",
    "dump signal", "Connection closed by remote peer",
    // Ray's driver has lost a node.
    "NodeDiedError", "LocalRayletDiedError", "its node has died",
    // PyTorch's own checks raise these on the innocent ranks too.
    "Detected mismatch between collectives", "DDP expects same model", "appears not to match",
    "op.preamble.length"};  // Gloo was sent more than it expected, by a peer whose tensor is larger.
constexpr std::array<std::string_view, 7> kSignsOfTimeOut{
    "monitoredBarrier", "collective operation timeout", "Timed out waiting", "wait timeout after", "watchdog got stuck",
    "clients joined",   "Application timeout caused"};

// A connection of the script's own, as to a storage server. The last three are what every rank logs once a second
// after rank 0 has gone, whatever it is doing.
constexpr std::array<std::string_view, 7> kFalseSigns{"[Errno ",         "ConnectionResetError", "BrokenPipeError",
                                                      "TimeoutError",    "\"should dump\"",      "sendBytes failed",
                                                      "recvValue failed"};

std::size_t find_phrase(std::string_view text, std::string_view phrase) {
  const void* found = ::memmem(text.data(), text.size(), phrase.data(), phrase.size());  // Faster than find().
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

bool has_phrase(std::string_view text, std::string_view phrase) {
  return find_phrase(text, phrase) != std::string_view::npos;
}

bool has_sign(std::string_view text, Phrases signs) {
  for (const std::string_view sign : signs) {
    for (std::string_view rest = text; has_phrase(rest, sign);) {
      const std::size_t at = find_phrase(rest, sign);
      const std::size_t start = rest.rfind('\n', at) + 1;
      const std::size_t end = std::min(rest.find('\n', at), rest.size());
      const auto is_in_line = [line = rest.substr(start, end - start)](auto word) { return has_phrase(line, word); };
      if (std::ranges::none_of(kFalseSigns, is_in_line)) return true;
      rest.remove_prefix(end);
    }
  }
  return false;
}

// PyTorch puts "[rank3]:" before what it prints.
std::string_view without_rank(std::string_view line) {
  const std::size_t end = line.find("]:");
  return line.starts_with("[rank") && end != std::string_view::npos ? line.substr(end + 2) : line;
}

// As in "[W1229 22:06:38.480 TCPStore.cpp:106] ...", with the lines of a C++ stack below.
bool is_library_log(std::string_view line) {
  line = without_rank(line);
  const bool has_level = line.size() > 2 && line[0] == '[' && (line[1] == 'W' || line[1] == 'E');
  return (has_level && has_phrase(line.substr(0, line.find(']')), ".cpp:")) || line.starts_with("frame #") ||
         line.starts_with("Exception raised from ") || has_phrase(line, " NCCL WARN ");
}

}  // namespace

Sign find_sign(std::string_view text) {
  if (has_sign(text, kSignsOfTimeOut)) return Sign::kTimedOut;
  return has_sign(text, kSignsOfLostPeer) ? Sign::kLostPeer : Sign::kNone;
}

void SignLatch::feed(std::string_view bytes, Clock::time_point now) {
  const std::size_t last_end = bytes.rfind('\n');
  const std::size_t first_end = std::min(bytes.find('\n'), bytes.size());
  unfinished_line_ += bytes.substr(0, std::min(first_end, kLongestLine - unfinished_line_.size()));
  if (last_end == std::string_view::npos) return;
  const Sign found = std::max(find_sign(unfinished_line_), find_sign(bytes.substr(first_end, last_end - first_end)));
  unfinished_line_ = bytes.substr(last_end + 1, kLongestLine);
  if (found == Sign::kNone) return;
  sign_ = std::max(found, sign(now));
  seen_at_ = now;
}

Sign SignLatch::sign(Clock::time_point now) const {
  return now - seen_at_ < (sign_ == Sign::kTimedOut ? kTimeOutLifetime : kLostPeerLifetime) ? sign_ : Sign::kNone;
}

bool has_programs_output(std::string_view text) {
  bool has_log = false;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (is_library_log(line)) {
      has_log = true;
    } else if (!trim(line).empty()) {
      return true;
    }
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return !has_log;
}

std::vector<std::string_view> last_lines(std::string_view text, std::size_t count) {
  std::vector<std::string_view> lines;
  for (std::string_view line : split(text, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(line.rfind('\r') + 1);
    if (!trim(line).empty() && !has_phrase(line, "frame #")) lines.push_back(line);
  }
  lines.erase(lines.begin(), lines.end() - static_cast<std::ptrdiff_t>(std::min(count, lines.size())));
  return lines;
}

std::string_view final_traceback(std::string_view text) {
  const std::size_t start = text.rfind("Traceback (most recent call last)");
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start);
  std::size_t after_last_frame = 0;
  for (const auto line : last_lines(text, text.size())) {
    if (has_phrase(line, "(most recent call first)") && !is_library_log(line)) return {};  // faulthandler's dump.
    if (!is_library_log(line)) after_last_frame = has_phrase(line, "  File \"") ? 0 : after_last_frame + 1;
  }
  return after_last_frame < kLinesOfAnError ? text : std::string_view();
}

}  // namespace dlrun
