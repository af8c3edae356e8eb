// A whole job in memory, without etcd: one coordinator on a host of its own, and an agent on each node. A seed decides
// the order and the timing of everything that happens.
#pragma once

#include <deque>

#include "simulated_agent.hpp"
#include "simulated_coordinator.hpp"
#include "testbed.hpp"

namespace dlrun {

class Simulation : public Testbed {
 public:
  static constexpr int kExitCode = 42;
  static constexpr const char* kHost = "login";

  Simulation(unsigned seed, int node_count, const CoordinatorConfig& config = {})
      : Testbed(seed), coordinator(*this, kHost, completed(config, node_count)) {
    network.listeners[{kHost, kPort}] = [this](SimulatedSocket& socket) {
      answer_handshake(*this, socket, kSecret, [this](SimulatedSocket& admitted) { coordinator.admit(admitted); });
    };
    for (int i = 0; i < node_count; ++i) add_node(completed(config, node_count).rules.agents);
  }

  void add_node(NodeRange range) {
    const auto index = static_cast<int>(nodes.size());
    const std::string host = fmt::format("n{}", index);
    nodes
        .emplace_back(*this, hello_from(host, range, range.min == range.max ? index : -1),
                      AgentConfig{.grace = std::chrono::seconds(30)})
        .join(network.connect(host, kHost, kPort, [this](SimulatedSocket& socket) { coordinator.admit(socket); }));
  }

  // Lets up to so many things happen, and none beyond `horizon`.
  void run(int steps = 100000, Duration horizon = std::chrono::hours(1)) {
    coordinator.set_timer();
    for (auto& node : nodes) node.set_timers();
    const auto end = scheduler.now() + horizon;
    while (steps-- > 0 && scheduler.step(end)) {
    }
  }

  void fail_rank(int node_index) {
    SimulatedAgent& node = nodes.at(node_index);
    node.end_rank(node.ranks.begin()->first, kExitCode << 8, "ValueError: the cause");
    let_peers_fail(node_index);
  }

  // From now on in this node's attempt, any rank may fail on a lost connection.
  void let_peers_fail(int node_index = 0) {
    const World world = nodes.at(node_index).world();
    if (std::exchange(failing_world, world) == world) return;
    for (auto& node : nodes) node.fail_if_world_does();
  }

  // The node's packets vanish for so long, and nobody is told. Its ranks' own connections outlast that.
  void isolate(const std::string& host, Duration time) {
    log(host, fmt::format("is cut off for {} ms", time.count()));
    if (host != kHost) cut(host, kHost, time);
    for (const auto& node : nodes) {
      if (node.host() != host) cut(host, node.host(), time);
    }
  }

  void cut(const std::string& a, const std::string& b, Duration time) {
    network.cut(a, b);
    scheduler.after(time, [this, a, b] { network.mend(a, b); });
  }

  // The same, but the other nodes' ranks fail on their connections to it.
  void cut_link(int node_index, Duration time = std::chrono::hours(100)) {
    nodes.at(node_index).linked = false;
    isolate(nodes.at(node_index).host(), time);
    let_peers_fail(node_index);
  }

  int training_nodes() const {
    return static_cast<int>(std::ranges::count_if(nodes, [](const auto& node) { return !node.ranks.empty(); }));
  }

  void finish_training() {
    for (auto& node : nodes) node.finish_training();
  }

  SimulatedCoordinator coordinator;
  std::deque<SimulatedAgent> nodes;

 private:
  static constexpr int kPort = 29400;

  static CoordinatorConfig completed(CoordinatorConfig config, int node_count) {
    config.options.framework = config.rules.framework = "torch";
    if (config.rules.agents.max == 1) config.rules.agents = {node_count, node_count};
    config.rules.spares = config.options.spares;
    config.join_timeout = std::chrono::minutes(10);
    config.own_host = kHost;
    return config;
  }
};

}  // namespace dlrun
