#include "supervise/session/coordinator_sockets.hpp"

#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/interface.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

CoordinatorSockets::CoordinatorSockets(EventLoop& loop, Console& console, CoordinatorConfig config,
                                       const std::string& log_directory, std::function<void(const Verdict&)> finished)
    : loop_(loop),
      console_(console),
      finished_(std::move(finished)),
      record_(log_directory.empty() ? nullptr : std::make_unique<JobRecord>(log_directory, config.run_id)),
      timer_(loop),
      coordinator_(std::move(config), *this) {
  tell([](Coordinator& /*which has a deadline from the start*/) {});
}

void CoordinatorSockets::listen(FileDescriptor socket, std::string secret) {
  const auto refused = [this](const std::string& text) {
    tell([&](Coordinator& coordinator) { coordinator.say_once("refused a node: " + text); });
  };
  listener_ = std::make_unique<Listener>(
      loop_, std::move(socket), std::move(secret),
      Listener::Handlers{[this](auto connection) { admit(std::move(connection)); }, refused});
}

void CoordinatorSockets::adopt(FileDescriptor socket) {
  admit(std::make_shared<Connection>(loop_, std::move(socket), kCoordinatorSilenceLimit));
}

void CoordinatorSockets::tell(const std::function<void(Coordinator&)>& event) {
  event(coordinator_);
  if (std::exchange(timer_due_, coordinator_.deadline()) == coordinator_.deadline()) return;
  if (timer_due_) {
    timer_.at(*timer_due_, [this] {
      timer_due_.reset();
      tell([](Coordinator& coordinator) { coordinator.on_deadline(); });
    });
  } else {
    timer_.cancel();
  }
}

void CoordinatorSockets::admit(std::shared_ptr<Connection> connection) {
  const AgentId agent = next_agent_++;
  const auto closed = [this, agent](const std::string& reason) {
    connections_.erase(agent);
    tell([&](Coordinator& coordinator) { coordinator.on_lost(agent, reason); });
  };
  connection->receive({[this, agent](Message message) { hear(agent, std::move(message)); }, closed});
  connections_[agent] = std::move(connection);
}

void CoordinatorSockets::hear(AgentId agent, Message message) {
  if (auto* hello = std::get_if<Hello>(&message.body)) {
    const Connection& connection = *connections_.at(agent);
    const Member member{std::move(*hello), connection.peer_address(), connection.own_address()};
    tell([&](Coordinator& coordinator) { coordinator.on_hello(agent, member); });
  } else if (auto* output = std::get_if<Output>(&message.body); output != nullptr && coordinator_.has_member(agent)) {
    console_.write(std::move(*output), [this, agent, attempt = message.attempt] {
      send(agent, {attempt, OutputWritten{}});
    });
  } else {
    tell([&](Coordinator& coordinator) { coordinator.on_message(agent, message); });
  }
}

void CoordinatorSockets::send(AgentId agent, const Message& message) {
  if (const auto found = connections_.find(agent); found != connections_.end()) found->second->send(message);
}

void CoordinatorSockets::stop_listening() { listener_.reset(); }

std::string CoordinatorSockets::name_or_address(const std::string& name, const std::string& address) {
  return dlrun::name_or_address(name, address);
}

std::string CoordinatorSockets::numeric_address(const std::string& host) { return dlrun::numeric_address(host, {}); }

void CoordinatorSockets::record(const JobEvent& event) {
  if (observer_) observer_(event);
  try {
    if (record_) record_->add(event);
  } catch (const std::exception& error) {
    // Agents refuse a bad log directory in their own words.
    const bool ranks_ran =
        event.kind == JobEvent::Kind::kAttemptEnded && event.verdict.cause.kind != Cause::Kind::kCannotRun;
    if (const auto notice = ranks_ran ? record_failures_.pass(error.what()) : std::nullopt) say(*notice);
  }
}

}  // namespace dlrun
