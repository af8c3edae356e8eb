#include "supervise/session/inspectors.hpp"

#include <sys/socket.h>

#include "dlrun/probe/local_socket.hpp"
#include "io/port_finder.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

Inspectors::Inspectors(EventLoop& loop, std::function<JobEvidence()> describe_run,
                       std::function<void(AskEvidence)> ask_agents)
    : loop_(loop), describe_run_(std::move(describe_run)), ask_agents_(std::move(ask_agents)) {
  FileDescriptor socket = claim_name(kCoordinatorSocketPrefix + random_hex(8));
  if (!socket || ::listen(socket.get(), SOMAXCONN) != 0) return;
  listener_.emplace(loop_, std::move(socket)).when_readable([this] { accept(); });
}

void Inspectors::accept() {
  // The pause keeps a flood of callers, or a want of descriptors, from taking the coordinator's time.
  pause_.after(Duration(10), [this] { listener_->when_readable([this] { accept(); }); });
  FileDescriptor socket(::accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket || !own_peer(socket.get())) return;
  const int question = --last_question_;
  const auto connection = connections_[question] = std::make_shared<Connection>(loop_, std::move(socket));
  const auto hear = [this, question](const Message& message) {
    if (const auto* order = std::get_if<AskEvidence>(&message.body)) ask_agents_({question, order->sample_ms});
  };
  connection->receive({hear, [this, question](LinkEnd, const std::string&) { connections_.erase(question); }});
  connection->send({.body = Evidence{question, describe_run_()}});
}

void Inspectors::pass_on(const Evidence& evidence) {
  if (connections_.contains(evidence.question)) connections_.at(evidence.question)->send({.body = evidence});
}

}  // namespace dlrun
