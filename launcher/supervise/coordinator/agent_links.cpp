#include "supervise/coordinator/agent_links.hpp"

#include <algorithm>

namespace dlrun {

void AgentLinks::on_hello(ConnectionId connection, const Message& message, Member seen) {
  if (has_said_hello(connection)) return;
  const auto& hello = std::get<Hello>(message.body);
  if (const auto known = agent_by_token_.find(hello.token); known != agent_by_token_.end()) {
    const AgentId agent = known->second;
    attach(agent, connection, message);
    coordinator_.on_resumed(agent);
  } else if (hello.is_resuming) {
    const std::string text = fmt::format("the job went on or ended without {} while its link was down", hello.host);
    effects_.transmit(connection, {.body = Finish{kExitFailure, {text}, /*refused=*/true}});
    effects_.close(connection, /*is_orderly=*/true);
  } else if (!admits_) {
    effects_.close(connection, /*is_orderly=*/false);
  } else {
    const AgentId agent = next_agent_++;
    links_[agent] = {.token = hello.token, .is_remote = !seen.address.empty()};
    if (!hello.token.empty()) agent_by_token_[hello.token] = agent;
    attach(agent, connection, message);
    seen.hello = hello;
    coordinator_.on_hello(agent, std::move(seen));
  }
}

void AgentLinks::attach(AgentId agent, ConnectionId connection, const Message& hello) {
  Link& link = links_.at(agent);
  if (const auto old = std::exchange(link.connection, connection)) {
    agent_by_connection_.erase(*old);
    effects_.close(*old, /*is_orderly=*/false);
  }
  agent_by_connection_[connection] = agent;
  link.log.note_received(hello);
  welcome_.given_up_attempt = coordinator_.given_up_attempt(agent);
  effects_.transmit(connection, link.log.uncounted(welcome_));
  for (const Message& kept : link.log.kept()) effects_.transmit(connection, kept);
}

void AgentLinks::on_message(ConnectionId connection, Message message) {
  const auto found = agent_by_connection_.find(connection);
  if (found == agent_by_connection_.end()) return;
  const AgentId agent = found->second;
  MessageLog& log = links_.at(agent).log;
  if (log.note_received(message)) effects_.transmit(connection, log.uncounted(Ack()));
  if (auto* output = std::get_if<Output>(&message.body)) {
    effects_.write_output(agent, std::move(*output));
  } else if (const auto* request = std::get_if<AskInput>(&message.body)) {
    effects_.read_input(agent, *request);
  } else {
    coordinator_.on_message(agent, message);
  }
}

void AgentLinks::on_closed(ConnectionId connection, LinkEnd end, const std::string& reason) {
  const auto found = agent_by_connection_.extract(connection);
  if (!found) return;
  const AgentId agent = found.mapped();
  links_.at(agent).connection.reset();
  if (end == LinkEnd::kClosed) {
    forget(agent);
    coordinator_.on_lost(agent, reason);
  } else {
    // A reset may come from a kill, but also from an agent that has given a lossy connection up.
    coordinator_.on_silent(agent, reason);
  }
}

void AgentLinks::send(AgentId agent, const Message& message) {
  const auto found = links_.find(agent);
  if (found == links_.end()) return;
  const Message& kept = found->second.log.keep(message);
  if (found->second.connection) effects_.transmit(*found->second.connection, kept);
}

void AgentLinks::disconnect(AgentId agent) {
  const auto found = links_.find(agent);
  if (found == links_.end()) return;
  if (const auto connection = found->second.connection) {
    agent_by_connection_.erase(*connection);
    effects_.close(*connection, /*is_orderly=*/true);
  }
  forget(agent);
}

void AgentLinks::forget(AgentId agent) { agent_by_token_.erase(links_.extract(agent).mapped().token); }

bool AgentLinks::has_remote_agents() const {
  return std::ranges::any_of(links_, [](const auto& entry) { return entry.second.is_remote; });
}

bool AgentLinks::all_has_arrived() const {
  return std::ranges::all_of(
      links_, [](const auto& entry) { return !entry.second.is_remote || entry.second.log.kept().empty(); });
}

}  // namespace dlrun
