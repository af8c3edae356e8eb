#include "supervise/protocol/message_log.hpp"

namespace dlrun {
namespace {

constexpr int kMaxUnreported = 16;

// The coordinator keeps a Start for each agent, and for a large job each is large.
bool is_large(const Start& order) { return order.hosts.size() + order.addresses.size() + order.ports.size() > 1024; }

}  // namespace

const Message& MessageLog::keep(Message message) {
  message.received = reported_ = received_;
  return kept_.emplace_back(std::move(message));
}

Message MessageLog::uncounted(Body body) {
  reported_ = received_;
  return {.body = std::move(body), .received = received_};
}

bool MessageLog::note_received(const Message& message) {
  for (; arrived_ < message.received && !kept_.empty(); ++arrived_) kept_.pop_front();
  const Body& body = message.body;
  if (std::holds_alternative<Hello>(body) || std::holds_alternative<Welcome>(body) ||
      std::holds_alternative<Ack>(body)) {
    return false;
  }
  const auto* start = std::get_if<Start>(&body);
  // The coordinator stays until its Finish has arrived.
  return ++received_ - reported_ >= kMaxUnreported || std::holds_alternative<Finish>(body) ||
         (start != nullptr && is_large(*start));
}

}  // namespace dlrun
