// Runs the commands, such as ssh and srun, that start dlrun on other hosts, and gives each its AgentBootstrap. Runs in
// the coordinator's main process, apart from receive_bootstrap, which runs in the started one.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "io/event_loop.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"

namespace dlrun {

// dlrun's only argument when it is started as an agent. The channel follows it.
inline constexpr std::string_view kAgentFlag = "--agent=";

struct StarterPlan {
  FanOut fan_out;
  std::vector<Host> hosts;
  AgentBootstrap bootstrap;  // All but the host and its index.
};

class Starters {
 public:
  struct Ended {
    std::optional<int> node;
    std::string how;
  };

  explicit Starters(EventLoop& loop) : loop_(loop) {}

  // Starts one in each turn of the loop, since the first agents call before the last are started. Both arguments must
  // last. The loop throws if a starter cannot be run.
  void start(const StarterPlan& plan, const Environment& environment);

  std::set<pid_t> running() const;
  bool any_runs() const { return !running_.empty(); }

  // Nothing if the child was not a starter.
  std::optional<Ended> note_ended(pid_t child, int wait_status);

  // Starts no more, and closes the starters' standard input, which ends the agents that never joined.
  void release();

  // Asks the starters to end, as srun must be to give its nodes back, and waits a moment for that.
  void stop();

 private:
  struct Running {
    std::optional<int> node;
    std::string program;
    std::unique_ptr<Watch> input;
    std::string unsent;
  };

  void start_next(const StarterPlan& plan, const Environment& environment);
  std::string channel_of(Channel channel, std::optional<int> node) const;
  void feed(Running& starter);
  void write_bootstrap_file(const std::string& path, const AgentBootstrap& bootstrap);

  EventLoop& loop_;
  std::string file_stem_;
  std::deque<Starter> waiting_;
  std::map<pid_t, Running> running_;
  std::vector<std::string> files_;
};

struct ReceivedBootstrap {
  AgentBootstrap bootstrap;
  FileDescriptor parent_pipe;
};

// In the started agent. `channel` is what follows kAgentFlag.
ReceivedBootstrap receive_bootstrap(std::string_view channel, const Environment& environment);

}  // namespace dlrun
