// Checks that the ranks of two attempts never exist at the same time. It counts every rank from its start until its
// process has ended, whether or not anyone can reach its node, and whatever dlrun believes.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace dlrun {

// Each coordinator numbers its attempts from 0, so the number alone does not identify one.
struct World {
  std::string coordinator;
  int attempt = 0;

  bool operator==(const World&) const = default;
  std::string name() const { return "attempt " + std::to_string(attempt) + " of " + coordinator; }
};

class TwoWorldsCheck {
 public:
  // Returns the rank's process id.
  int on_started(const std::string& host, const World& world) {
    for (const auto& [pid, other] : processes_) {
      if (other.world == world) continue;
      overlaps.push_back(host + " started " + world.name() + " while " + other.host + " had " + other.world.name());
      if (!other.is_killed) overlaps_before_kill.push_back(overlaps.back());
    }
    processes_[++last_pid_] = {host, world};
    return last_pid_;
  }
  void on_killed(int pid) { processes_.at(pid).is_killed = true; }
  void on_ended(int pid) { processes_.erase(pid); }

  std::vector<std::string> overlaps;
  std::vector<std::string> overlaps_before_kill;  // Those in which the older rank had not even been sent SIGKILL.

 private:
  struct Process {
    std::string host;
    World world;
    bool is_killed = false;
  };

  std::map<int, Process> processes_;
  int last_pid_ = 0;
};

}  // namespace dlrun
