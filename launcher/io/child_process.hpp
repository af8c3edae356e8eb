// Starting child processes, hearing of signals, and leaving no descendant behind.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "io/event_loop.hpp"

namespace dlrun {

// Call first. Fills closed standard streams, lifts the limit on open files, and keeps SIGPIPE from killing us.
void prepare_process();

// Names the limit, unless this process may open so many descriptors for each of the nodes. The second throws that.
std::optional<std::string> find_descriptor_shortage(int nodes, int per_node);
void require_descriptors(int nodes, int per_node);

// Makes orphaned descendants our children, however they detach themselves. False where the kernel cannot, as under
// QEMU's emulation of another processor.
bool adopt_orphans();

struct ChildSpec {
  std::vector<std::string> argv;
  Environment environment;
  std::array<int, 3> streams{-1, -1, -1};  // -1 shares ours.
  pid_t process_group = 0;                 // 0 gives it a session of its own, out of reach of the terminal's signals.
  int death_signal = 0;                    // What it gets if we die.
  std::vector<int> default_signals;        // It does not ignore these, even if we do.
  std::function<void()> before_exec;
};

// Returns once the child has executed. Throws, with exit code 127 or 126 as a shell would, if it could not.
pid_t spawn(const ChildSpec& spec);

// While it exists, the kernel kills a process group if we die, however that happens. Holds two descriptors.
class GroupKillSwitch {
 public:
  explicit GroupKillSwitch(pid_t group);
  GroupKillSwitch(const GroupKillSwitch&) = delete;
  GroupKillSwitch& operator=(const GroupKillSwitch&) = delete;
  ~GroupKillSwitch();

 private:
  Pipe pipe_ = make_pipe();
};

// Calls `ended` for each child that has ended.
void reap_children(const std::function<void(pid_t child, int wait_status)>& ended);

std::set<pid_t> list_children();

// Kills and reaps all children but `spared`, and then the orphans that this leaves us. Returns those that would not
// die, as happens inside a stuck driver.
std::set<pid_t> kill_descendants(const std::set<pid_t>& spared = {});
std::set<pid_t> kill_descendants_unless(const std::function<bool(pid_t child)>& is_spared);

// The signals stay pending until a SignalWatch reads them.
void block_signals(const std::vector<int>& signals);
void unblock_signals(const std::vector<int>& signals);

class SignalWatch {
 public:
  using Handler = std::function<void(int signal, bool from_terminal)>;

  // The signals must be blocked.
  SignalWatch(EventLoop& loop, const std::vector<int>& signals, Handler handler);

  // Of the signal that is being handled.
  pid_t sender() const { return sender_; }

 private:
  void read();

  Watch watch_;
  Handler handler_;
  pid_t sender_ = 0;
};

}  // namespace dlrun
