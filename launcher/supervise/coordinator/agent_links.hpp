// Gives each agent an identity that outlives its connections, and tells the Coordinator when a link breaks and when it
// is resumed. This state machine runs in the coordinator's main process. It does no I/O and reads no clock.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "supervise/coordinator/coordinator.hpp"
#include "supervise/protocol/message_log.hpp"
#include "supervise/protocol/silence.hpp"

namespace dlrun {

using ConnectionId = std::uint64_t;

class AgentLinksEffects {
 public:
  virtual ~AgentLinksEffects() = default;
  virtual void transmit(ConnectionId connection, const Message& message) = 0;

  // No more is heard of it afterwards. The agent takes an orderly close for the coordinator's exit.
  virtual void close(ConnectionId connection, bool is_orderly) = 0;

  // To be answered with an OutputWritten.
  virtual void write_output(AgentId agent, Output output) = 0;

  // To be answered with an Input.
  virtual void read_input(AgentId /*agent*/, AskInput /*request*/) {}
};

// The Coordinator's effects call send(), disconnect() and stop_admitting() from inside the other functions.
class AgentLinks {
 public:
  AgentLinks(Coordinator& coordinator, Duration node_timeout, AgentLinksEffects& effects)
      : coordinator_(coordinator), welcome_{.node_timeout_ms = node_timeout.count()}, effects_(effects) {}

  // For when the port at which the agents first connect will not stay ours.
  void set_port_for_resuming(int port) { welcome_.port = port; }

  // `seen` has the connection's addresses.
  void on_hello(ConnectionId connection, const Message& message, Member seen);
  void on_message(ConnectionId connection, Message message);
  void on_closed(ConnectionId connection, LinkEnd end, const std::string& reason);

  void send(AgentId agent, const Message& message);
  void disconnect(AgentId agent);

  // An agent that comes later dials on, as it would if nothing listened. Those that have joined can still resume.
  void stop_admitting() { admits_ = false; }

  bool has_said_hello(ConnectionId connection) const { return agent_by_connection_.contains(connection); }
  bool has_remote_agents() const;

  // Whether each agent on another host has received all that was sent to it, or has gone.
  bool all_has_arrived() const;

 private:
  struct Link {
    std::string token;
    bool is_remote = false;
    std::optional<ConnectionId> connection;
    MessageLog log;
  };

  void attach(AgentId agent, ConnectionId connection, const Message& hello);
  void forget(AgentId agent);

  Coordinator& coordinator_;
  Welcome welcome_;
  AgentLinksEffects& effects_;
  std::map<AgentId, Link> links_;
  std::map<ConnectionId, AgentId> agent_by_connection_;
  std::map<std::string, AgentId> agent_by_token_;
  AgentId next_agent_ = 0;
  bool admits_ = true;
};

}  // namespace dlrun
