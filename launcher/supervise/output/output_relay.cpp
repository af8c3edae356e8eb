#include "supervise/output/output_relay.hpp"

#include <algorithm>
#include <utility>

namespace dlrun {
namespace {

constexpr std::size_t kBudgetOfAllAgents = 12 << 20;
constexpr std::size_t kSmallestWindow = 10 << 10;  // With less, the many small pieces would cost too much CPU time.
constexpr std::size_t kLargestWindow = 256 << 10;

// What a piece costs the coordinator beside its bytes.
constexpr std::size_t kPieceOverhead = 256;

// The whole lines within `limit` bytes, or else the first line.
std::size_t size_of_piece(std::string_view bytes, std::size_t limit) {
  if (bytes.size() <= limit) return bytes.size();
  const std::size_t end = bytes.substr(0, limit).rfind('\n');
  return end != std::string_view::npos ? end + 1 : std::min(bytes.find('\n'), bytes.size() - 1) + 1;
}

}  // namespace

OutputRelay::OutputRelay(int agent_count, std::function<void(Output)> send)
    : window_(std::clamp(kBudgetOfAllAgents / std::max(agent_count, 1), kSmallestWindow, kLargestWindow)),
      send_(std::move(send)) {}

void OutputRelay::write(Output output, Callback written) {
  waiting_.push_back({std::move(output), std::move(written)});
  send_more();
}

void OutputRelay::send_more() {
  while (!waiting_.empty()) {
    Waiting& next = waiting_.front();
    const std::string_view rest = std::string_view(next.output.bytes).substr(next.sent);
    const std::size_t size = size_of_piece(rest, window_ / 2);
    if (!sent_.empty() && sent_size_ + size + kPieceOverhead > window_) return;
    send_(sent_.emplace_back(Sent{{next.output.fd, next.output.rank, std::string(rest.substr(0, size))}}).piece);
    next.sent += size;
    sent_size_ += size + kPieceOverhead;
    if (size < rest.size()) continue;
    sent_.back().written = std::move(next.written);
    waiting_.pop_front();
  }
}

void OutputRelay::on_written() {
  if (sent_.empty()) return;
  const Sent oldest = std::move(sent_.front());
  sent_.pop_front();
  sent_size_ -= oldest.piece.bytes.size() + kPieceOverhead;
  send_more();
  if (oldest.written) oldest.written();
}

void OutputRelay::divert(const Sink& console) {
  for (Sent& each : std::exchange(sent_, {})) {
    console(
        std::move(each.piece), each.written ? std::move(each.written) : [] {});
  }
  for (Waiting& each : std::exchange(waiting_, {})) {
    each.output.bytes.erase(0, each.sent);
    console(std::move(each.output), std::move(each.written));
  }
}

}  // namespace dlrun
