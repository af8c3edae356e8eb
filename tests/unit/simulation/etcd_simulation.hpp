// A whole job that meets through etcd, in memory, and the faults that a test can inject into it. When the simulation
// ends in a failed test, it prints its history.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <iostream>

#include "etcd_node.hpp"

namespace dlrun {

inline Launch etcd_launch(int max_restarts = 0) {
  Launch launch;
  launch.query.rdzv_id = "job";
  launch.query.options.framework = "torch";
  launch.query.options.max_restarts = max_restarts;
  return launch;
}

class EtcdSimulation : public Testbed {
 public:
  // Starts as many nodes as the job can have.
  EtcdSimulation(unsigned seed, NodeRange range, Launch job_launch = etcd_launch())
      : Testbed(seed), launch(std::move(job_launch)), range_(range) {
    for (int i = 0; i < range.max; ++i) add_node();
  }
  ~EtcdSimulation() {
    if (testing::Test::HasFailure()) std::cerr << history;
  }

  EtcdNode& add_node() {
    return nodes.emplace_back(NodeContext{*this, launch, range_, fmt::format("n{}", nodes.size())}, etcd);
  }

  void run_for(Duration time) { scheduler.run_for(time); }

  // False if that has not come about within `limit`.
  bool run_until(const std::function<bool()>& is_done, Duration limit) {
    const auto end = scheduler.now() + limit;
    while (!is_done()) {
      if (scheduler.now() >= end) return false;
      run_for(Duration(250));
    }
    return true;
  }

  // Until so many nodes train, in a world that has had no start before this call.
  bool starts_training(int count, Duration limit = std::chrono::seconds(1)) {
    const std::size_t before = starts.size();
    return run_until([&] { return starts.size() >= before + count && training_nodes() == count; }, limit);
  }

  bool all_exit(Duration limit) {
    return run_until([this] { return count_nodes(&EtcdNode::is_alive) == 0; }, limit);
  }

  int count_nodes(const std::function<bool(EtcdNode&)>& counts) {
    return static_cast<int>(std::count_if(nodes.begin(), nodes.end(), counts));
  }
  int training_nodes() { return count_nodes(&EtcdNode::is_training); }

  EtcdNode& leader() {
    return first_node([](const EtcdNode& node) { return node.is_leader(); });
  }
  EtcdNode& follower() {
    return first_node([](const EtcdNode& node) { return node.is_alive() && !node.is_leader(); });
  }

  void cut(const std::string& a, const std::string& b, Duration time) {
    log(a, fmt::format("is cut off from {} for {} ms", b, time.count()));
    network.cut(a, b);
    scheduler.after(time, [this, a, b] { network.mend(a, b); });
  }

  void cut_from_etcd(const EtcdNode& node, Duration time) { cut(node.host(), SimulatedEtcd::kHost, time); }

  void cut_from_nodes(const EtcdNode& node, Duration time) {
    for (const EtcdNode& other : nodes) {
      if (&other != &node) cut(node.host(), other.host(), time);
    }
  }

  void cut_from_all(const EtcdNode& node, Duration time) {
    cut_from_etcd(node, time);
    cut_from_nodes(node, time);
  }

  void cut_power(EtcdNode& node) {
    log(node.host(), "loses power");
    cut_from_all(node, std::chrono::hours(24));
    node.lose_power();
  }

  void stop_etcd(Duration time) {
    log(SimulatedEtcd::kHost, fmt::format("is down for {} ms", time.count()));
    etcd.stop();
    scheduler.after(time, [this] { etcd.start(); });
  }

  void finish_training() {
    for (EtcdNode& node : nodes) {
      if (node.is_training()) node.agent().finish_training();
    }
  }

  Launch launch;
  SimulatedEtcd etcd{scheduler};
  std::deque<EtcdNode> nodes;

 private:
  EtcdNode& first_node(const std::function<bool(const EtcdNode&)>& fits) {
    return nodes.at(std::find_if(nodes.begin(), nodes.end(), fits) - nodes.begin());
  }

  NodeRange range_;
};

}  // namespace dlrun
