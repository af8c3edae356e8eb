// Checks that a node is fit to train: its GPUs answer, it reaches the master, and the user's check command succeeds.
// Runs in the agent process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "dlrun/job/placement.hpp"
#include "dlrun/placement/read_node.hpp"
#include "io/event_loop.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

// What is wrong with the ranks' GPUs, or nothing.
std::string check_gpus(const NodeRequest& node, const NodePlacement& placement);

class NodeCheck {
 public:
  using Done = std::function<void(Checked result)>;

  // Calls `done` once, perhaps before it returns.
  NodeCheck(EventLoop& loop, const NodeRequest& node, const NodePlacement& placement, const Check& order, Done done);
  NodeCheck(const NodeCheck&) = delete;
  NodeCheck& operator=(const NodeCheck&) = delete;
  ~NodeCheck();

  void note_ended(pid_t child, int wait_status);

 private:
  void read();

  Done done_;
  Timer timer_;
  pid_t command_ = 0;
  bool timed_out_ = false;
  std::unique_ptr<Watch> output_;
  std::string said_;
};

}  // namespace dlrun
