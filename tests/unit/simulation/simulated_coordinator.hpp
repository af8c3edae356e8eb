// The real Coordinator on simulated sockets. It stands in for coordinator_sockets.cpp.
#pragma once

#include <map>

#include "dlrun/base/error.hpp"
#include "supervise/coordinator/agent_links.hpp"
#include "supervise/protocol/job_event.hpp"
#include "testbed.hpp"

namespace dlrun {

class SimulatedCoordinator final : private CoordinatorEffects, private AgentLinksEffects {
 public:
  SimulatedCoordinator(Testbed& testbed, std::string host, CoordinatorConfig config, Executor executor = run_at_once)
      : testbed_(testbed),
        host_(std::move(host)),
        executor_(std::move(executor)),
        node_timeout_(config.options.node_timeout),
        coordinator_(std::move(config), *this) {
    set_timer();
  }

  // Call set_timer() after changing it.
  Coordinator* operator->() { return &coordinator_; }

  void set_timer() {
    timer_.at(coordinator_.deadline(), [this] {
      executor_([this] {
        // The deadline may have moved while the event loop was busy.
        if (const auto deadline = coordinator_.deadline(); deadline && *deadline <= now()) coordinator_.on_deadline();
        set_timer();
      });
    });
  }

  void admit(SimulatedSocket& socket) {
    const ConnectionId id = sockets_.size();
    sockets_.push_back(&socket);
    socket.executor = executor_;
    socket.on_message = [this, id](const Message& message) { hear(id, message); };
    socket.on_closed = [this, id](LinkEnd end, const std::string& reason) {
      links_.on_closed(id, end, reason);
      set_timer();
    };
  }

  bool all_has_arrived() const { return links_.all_has_arrived(); }

  void close_sockets() {
    for (SimulatedSocket* socket : sockets_) socket->close();
  }

  std::function<bool()> is_start_recorded = [] { return true; };
  std::function<void(const JobEvent&)> on_event = [](const JobEvent& /*event*/) {};
  std::function<void(const Verdict&)> on_finished = [](const Verdict& /*verdict*/) {};

 private:
  void hear(ConnectionId id, const Message& message) {
    if (std::holds_alternative<Hello>(message.body)) {
      const std::string& peer = sockets_[id]->peer().host;
      links_.on_hello(id, message, {{}, peer == host_ ? "" : peer, peer == host_ ? "" : host_});
    } else {
      links_.on_message(id, message);
    }
    set_timer();
  }

  void transmit(ConnectionId id, const Message& message) override { sockets_.at(id)->send(message); }
  void close(ConnectionId id, bool is_orderly) override { sockets_.at(id)->close(is_orderly); }
  void write_output(AgentId /*agent*/, Output output) override { testbed_.output.push_back(output.bytes); }

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  void send(AgentId agent, const Message& message) override { links_.send(agent, message); }
  void disconnect(AgentId agent) override { links_.disconnect(agent); }
  void say(const std::string& text) override { testbed_.say(host_, text); }
  std::string name_or_address(const std::string& name, const std::string& /*address*/) override { return name; }
  std::string numeric_address(const std::string& host) override { return host; }
  bool may_start_ranks() const override { return is_start_recorded(); }
  void record(const JobEvent& event) override { on_event(event); }

  void stop_listening() override {
    testbed_.listens = false;
    links_.stop_admitting();
  }

  void finish(const Verdict& verdict) override {
    testbed_.verdicts.push_back(verdict);
    on_finished(verdict);
  }

  Testbed& testbed_;
  std::string host_;
  Executor executor_;
  std::vector<SimulatedSocket*> sockets_;  // By ConnectionId.
  SimulatedTimer timer_{testbed_.scheduler};
  Duration node_timeout_;
  Coordinator coordinator_;
  AgentLinks links_{coordinator_, node_timeout_, *this};
};

}  // namespace dlrun
