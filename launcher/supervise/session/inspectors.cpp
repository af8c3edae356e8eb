#include "supervise/session/inspectors.hpp"

#include "dlrun/probe/local_socket.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

Inspectors::Inspectors(EventLoop& loop, std::function<JobEvidence()> describe_run,
                       std::function<void(AskEvidence)> ask_agents)
    : loop_(loop),
      describe_run_(std::move(describe_run)),
      ask_agents_(std::move(ask_agents)),
      listener_(loop, kCoordinatorSocketPrefix + random_hex(8),
                [this](FileDescriptor socket, pid_t /*peer*/) { admit(std::move(socket)); }) {}

void Inspectors::admit(FileDescriptor socket) {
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
