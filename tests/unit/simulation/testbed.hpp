// What all simulated processes share: the clock, the network, and the record of what they did.
#pragma once

#include <string>
#include <vector>

#include "dlrun/diagnosis/verdict.hpp"
#include "network.hpp"
#include "scheduler.hpp"
#include "timing.hpp"
#include "two_worlds_check.hpp"

namespace dlrun {

class SimulatedLink;

struct Testbed {
  static constexpr int kRanksPerNode = 2;
  static constexpr const char* kSecret = "the job's secret";

  explicit Testbed(unsigned seed) : scheduler(seed) {}

  int pick(std::size_t count) { return scheduler.pick(count); }
  bool had_two_worlds() const { return !two_worlds.overlaps.empty(); }

  void say(const std::string& host, const std::string& text) {
    said.push_back(text);
    log(host, text);
  }

  void log(const std::string& host, const std::string& text) {
    const auto time = std::chrono::duration_cast<Duration>(scheduler.now().time_since_epoch());
    history += std::to_string(time.count()) + " ms " + host + ": " + text + "\n";
  }

  Scheduler scheduler;
  Timing timing;
  Network network{scheduler, timing};
  TwoWorldsCheck two_worlds;
  std::map<int, SimulatedLink*> witnesses;  // By their port, which no two hosts share.

  std::vector<std::pair<int, Start>> starts;  // One for each node, with the attempt's number.
  std::vector<Verdict> verdicts;              // Those that a coordinator reached.
  std::vector<std::string> said;
  std::string history;  // For the reader of a failed test.

  std::optional<World> failing_world;  // Its ranks fail on a lost connection. Ranks of any other world hang instead.
  bool is_printing = false;
  bool listens = true;  // No coordinator has closed its port.
  int last_port = 20000;
  std::vector<std::string> output;  // As the coordinator got it.
};

}  // namespace dlrun
