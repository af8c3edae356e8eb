// The real Coordinator on simulated sockets. It stands in for coordinator_sockets.cpp.
#pragma once

#include <map>

#include "dlrun/base/error.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/protocol/job_event.hpp"
#include "testbed.hpp"

namespace dlrun {

class SimulatedCoordinator final : private CoordinatorEffects {
 public:
  SimulatedCoordinator(Testbed& testbed, std::string host, int port, CoordinatorConfig config,
                       Executor executor = run_at_once)
      : testbed_(testbed),
        host_(std::move(host)),
        port_(port),
        executor_(std::move(executor)),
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
    const AgentId agent = sockets_.size();
    sockets_.push_back(&socket);
    socket.executor = executor_;
    socket.on_message = [this, agent](const Message& message) { hear(agent, message); };
    socket.on_closed = [this, agent](const std::string& reason) {
      coordinator_.on_lost(agent, reason);
      set_timer();
    };
  }

  void close_sockets() {
    for (SimulatedSocket* socket : sockets_) socket->close();
  }

  std::function<void(const JobEvent&)> on_event = [](const JobEvent& /*event*/) {};
  std::function<void(const Verdict&)> on_finished = [](const Verdict& /*verdict*/) {};

 private:
  void hear(AgentId agent, const Message& message) {
    if (const auto* hello = std::get_if<Hello>(&message.body)) {
      const bool is_local = hello->host == host_;
      coordinator_.on_hello(agent,
                            {*hello, is_local ? "" : fmt::format("192.0.2.{}", agent), is_local ? "" : "192.0.2.254"});
    } else {
      coordinator_.on_message(agent, message);
    }
    set_timer();
  }

  Clock::time_point now() const override { return testbed_.scheduler.now(); }
  void send(AgentId agent, const Message& message) override { sockets_.at(agent)->send(message); }
  void disconnect(AgentId agent) override { sockets_.at(agent)->close(); }
  void say(const std::string& text) override { testbed_.say(host_, text); }
  std::string name_or_address(const std::string& name, const std::string& /*address*/) override { return name; }
  std::string numeric_address(const std::string& host) override { return host; }
  void record(const JobEvent& event) override { on_event(event); }

  void stop_listening() override {
    testbed_.listens = false;
    testbed_.network.listeners.erase({host_, port_});
  }

  void finish(const Verdict& verdict) override {
    testbed_.verdicts.push_back(verdict);
    on_finished(verdict);
  }

  Testbed& testbed_;
  std::string host_;
  int port_;
  Executor executor_;
  std::vector<SimulatedSocket*> sockets_;  // By AgentId.
  SimulatedTimer timer_{testbed_.scheduler};
  Coordinator coordinator_;
};

}  // namespace dlrun
