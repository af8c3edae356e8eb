// Lets the messages between an agent and its coordinator outlive a connection, with none lost and none doubled. Each
// side has one, in the agent process and in the coordinator's main process.
//
// Both sides count the messages that they have received, and put that count into each one that they send. A message is
// kept until the peer's count shows that it has arrived. A new connection begins with Hello and Welcome, which exchange
// the counts, and then each side sends again what is still kept. Hello, Welcome and Ack are neither counted nor kept.
#pragma once

#include <cstdint>
#include <deque>

#include "supervise/protocol/messages.hpp"

namespace dlrun {

class MessageLog {
 public:
  // Returns the message as it is to be sent.
  const Message& keep(Message message);

  // A Hello, Welcome or Ack, as it is to be sent.
  Message uncounted(Body body);

  // Returns whether to answer with an Ack, so that the peer need not keep much.
  bool note_received(const Message& message);

  const std::deque<Message>& kept() const { return kept_; }

 private:
  std::deque<Message> kept_;
  std::int64_t arrived_ = 0;  // How many of ours come before the first that is kept.
  std::int64_t received_ = 0;
  std::int64_t reported_ = 0;  // The last count that we sent.
};

}  // namespace dlrun
