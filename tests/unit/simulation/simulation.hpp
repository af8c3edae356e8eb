// A whole job in memory: the real Coordinator and Agents, with a seed deciding the order of everything that happens.
#pragma once

#include <algorithm>
#include <csignal>
#include <deque>
#include <memory>
#include <random>

#include "dlrun/base/error.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/agent/agent.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

class Simulation final : private CoordinatorEffects {
 public:
  static constexpr int kRanksPerNode = 2;
  static constexpr int kExitCode = 42;
  static constexpr const char* kLostPeer = "RuntimeError: Connection closed by peer";

  // Ranks train until the test says otherwise. Once one has died, the others may fail on the lost connection.
  struct SimulatedNode final : AgentEffects {
    SimulatedNode(Simulation& simulation, const AgentConfig& config) : world(simulation), agent(config, *this) {}

    Clock::time_point now() const override { return world.now_; }
    void send(const Message& message) override { up.push_back(message); }
    void say(const std::string& /*text*/) override {}
    Ready prepare(const Prepare& order) override {
      if (disk_is_full) throw failure("the disk is full");
      return {std::vector(order.ports_to_find, ++world.last_port_)};
    }
    void check(const Check& /*order*/) override { send({agent.attempt(), Checked{problem}}); }
    void report_activity() override { send({agent.attempt(), Activity{world.is_printing}}); }
    void report_stacks() override { send({agent.attempt(), Stacks{}}); }
    void start_ranks(const Start& order) override {
      world.starts.emplace_back(agent.attempt(), order);
      for (const auto& other : world.nodes)
        world.had_two_worlds |= !other.ranks.empty() && other.agent.attempt() != agent.attempt() && other.linked;
      for (int i = 0; i < kRanksPerNode; ++i) ranks[order.first_rank + i] = 0;
    }
    int running_ranks() const override { return static_cast<int>(ranks.size()); }
    void signal_ranks(int signal, bool /*to_stop*/) override {
      signals.push_back(signal);
      for (auto& [rank, pending] : ranks) pending = signal;
    }
    void clear() override { clearing = true; }
    void exit(int code) override { exit_code = code; }

    void end_rank(int rank, int wait_status, const std::string& errors = "") {
      ranks.erase(rank);
      agent.on_rank_ended({.rank = rank, .wait_status = wait_status, .last_errors = errors});
    }

    Simulation& world;
    Agent agent;
    std::deque<Message> up;
    std::deque<Message> down;
    std::map<int, int> ranks;  // With the signal that each has yet to die of.
    std::vector<int> signals;
    std::string problem;
    bool clearing = false;
    bool reader_stalls = false;
    bool disk_is_full = false;
    bool linked = true;
    std::optional<int> exit_code;
  };

  Simulation(unsigned seed, int node_count, CoordinatorConfig config = {}) : random_(seed) {
    config.options.framework = config.rules.framework = "torch";
    if (config.rules.agents.max == 1) config.rules.agents = {node_count, node_count};
    config.rules.spares = config.options.spares;
    config.join_timeout = std::chrono::minutes(10);
    coordinator = std::make_unique<Coordinator>(config, static_cast<CoordinatorEffects&>(*this));
    for (int i = 0; i < node_count; ++i) add_node(config.rules.agents);
  }

  void add_node(NodeRange range) {
    const auto index = static_cast<int>(nodes.size());
    nodes.emplace_back(*this, AgentConfig{.grace = std::chrono::seconds(30)})
        .send({.body = Hello{.framework = "torch",
                             .min_agents = range.min,
                             .max_agents = range.max,
                             .index = range.min == range.max ? index : -1,
                             .rank_count = kRanksPerNode,
                             .host = fmt::format("n{}", index)}});
  }

  int pick(std::size_t count) { return static_cast<int>(random_() % count); }

  // Lets up to so many things happen. Time passes only when nothing else can, and not beyond `horizon`.
  void run(int steps = 100000, Duration horizon = std::chrono::hours(1)) {
    const auto end = now_ + horizon;
    while (steps-- > 0 && (step() || pass_time(end))) {
    }
  }

  void fail_rank(int node_index) {
    SimulatedNode& node = nodes.at(node_index);
    peers_fail_ = node.agent.attempt();
    node.end_rank(node.ranks.begin()->first, kExitCode << 8, "ValueError: the cause");
  }

  // From now on in this attempt, any rank may fail on a lost connection.
  void let_peers_fail() { peers_fail_ = nodes.at(0).agent.attempt(); }

  void cut_link(int node_index) {
    SimulatedNode& node = nodes.at(node_index);
    peers_fail_ = node.agent.attempt();
    node.linked = false;
    node.agent.on_coordinator_lost("stopped answering");
    unnoticed_losses_.push_back(node_index);
  }

  void finish_training() {
    for (auto& node : nodes) {
      while (!node.ranks.empty()) node.end_rank(node.ranks.begin()->first, 0);
    }
  }

  std::unique_ptr<Coordinator> coordinator;
  std::deque<SimulatedNode> nodes;
  std::vector<std::pair<int, Start>> starts;
  std::vector<std::string> said;
  std::vector<Verdict> verdicts;
  bool listens = true;
  bool is_printing = false;
  bool had_two_worlds = false;

 private:
  using Events = std::vector<std::function<void()>>;

  static Message take(std::deque<Message>& queue) {
    Message message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

  void deliver_up(AgentId id) {
    const Message message = take(nodes[id].up);
    if (const auto* hello = std::get_if<Hello>(&message.body)) {
      coordinator->on_hello(id, {*hello, fmt::format("192.0.2.{}", id), "192.0.2.254"});
    } else {
      coordinator->on_message(id, message);
    }
  }

  void add_events(Events& events, AgentId id) {
    SimulatedNode& node = nodes[id];
    if (node.linked && !node.up.empty()) events.emplace_back([this, id] { deliver_up(id); });
    if (node.linked && !node.down.empty()) events.emplace_back([&node] { node.agent.on_message(take(node.down)); });
    if (node.clearing && !node.reader_stalls) {
      events.emplace_back([&node] {
        node.clearing = false;
        node.agent.on_cleared();
      });
    }
    for (const auto& entry : node.ranks) {
      if (entry.second != 0) events.emplace_back([&node, entry] { node.end_rank(entry.first, entry.second); });
      if (peers_fail_ == node.agent.attempt())
        events.emplace_back([&node, entry] { node.end_rank(entry.first, 1 << 8, kLostPeer); });
    }
  }

  bool step() {
    Events events;
    for (AgentId id = 0; id < nodes.size(); ++id) add_events(events, id);
    if (!unnoticed_losses_.empty()) {
      events.emplace_back([this] {
        coordinator->on_lost(unnoticed_losses_.back(), "stopped answering");
        unnoticed_losses_.pop_back();
      });
    }
    if (!events.empty()) events[pick(events.size())]();
    return !events.empty();
  }

  bool pass_time(Clock::time_point end) {
    auto next = coordinator->deadline();
    for (const auto& node : nodes) next = earliest({next, node.agent.deadline()});
    if (!next || *next > end) return false;
    now_ = *next;
    if (coordinator->deadline() == next) coordinator->on_deadline();
    for (auto& node : nodes) {
      if (node.agent.deadline() == next) node.agent.on_deadline();
    }
    return true;
  }

  Clock::time_point now() const override { return now_; }
  void send(AgentId agent, const Message& message) override { nodes.at(agent).down.push_back(message); }
  void disconnect(AgentId /*agent*/) override {}
  void stop_listening() override { listens = false; }
  void say(const std::string& text) override { said.push_back(text); }
  std::string name_or_address(const std::string& name, const std::string& /*address*/) override { return name; }
  std::string numeric_address(const std::string& host) override { return host; }
  void record(const JobEvent& /*event*/) override {}
  void finish(const Verdict& verdict) override { verdicts.push_back(verdict); }

  std::mt19937 random_;
  Clock::time_point now_;
  int last_port_ = 20000;
  int peers_fail_ = -1;  // In this attempt.
  std::vector<int> unnoticed_losses_;
};

}  // namespace dlrun
