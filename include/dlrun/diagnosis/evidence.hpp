// What is known about a job's ranks, as plain values. Whoever watched a rank, or asked its probe, fills them in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dlrun {

struct StackFrame {
  std::string file;
  int line = 0;
  std::string function;

  auto operator<=>(const StackFrame&) const = default;
};

using Stack = std::vector<StackFrame>;  // Innermost first.

struct Collective {
  std::string operation;  // Such as "all_reduce".
  std::int64_t elements = 0;
  std::string type;

  auto operator<=>(const Collective&) const = default;
};

// One rank's calls in one process group. A group numbers its collectives from 1, alike on all its members.
struct GroupRecord {
  std::string name;  // The backend and PyTorch's name, such as "gloo:0".
  int size = 0;      // 0 if unknown.
  int first = 0;     // The members are first, first + stride and so on, unless the stride is 0.
  int stride = 0;
  std::int64_t queued = 0;
  std::int64_t finished = 0;        // One that has failed is finished too.
  std::int64_t age_ms = 0;          // Of the first that is unfinished, or else of the last, by the rank's own clock.
  std::int64_t usual_pause_ms = 0;  // The longest that the job has shown to be normal between two calls.
  std::vector<Collective> kinds;
  std::vector<int> calls;  // The last ones, up to number `queued`, as indexes into `kinds`.
};

struct ChildProcess {
  int pid = 0;
  int worker = -1;  // Its number, if it is a data loader's worker.
  Stack stack;
  bool is_stopped = false;
  std::optional<int> wait_status;  // It has ended, and its parent has not noticed.
};

// Where a rank's main thread was, at even intervals.
struct Samples {
  int interval_us = 0;
  std::vector<Stack> stacks;
  std::vector<int> order;     // Indexes into `stacks`.
  std::string in_collective;  // For each sample, '1' if a collective was unfinished, or else '0'.
};

// What a communication library has said of the rank's peers.
enum class Sign { kNone, kLostPeer, kTimedOut };

struct RankEvidence {
  int rank = 0;
  std::string host;
  int pid = 0;              // Of the training process, behind any wrappers.
  bool is_stopped = false;  // By a signal or a debugger.
  bool in_debugger = false;
  bool has_exited = false;
  std::optional<int> wait_status;  // Not always known of a rank that has exited.
  Stack stack;                     // The main thread's. Empty where there is no probe.
  bool holds_gil = false;          // It gave its stack, but could run no Python to tell more.
  bool calls_wait = false;         // Its innermost line calls a wait() that is not written in Python.
  std::string exception;           // An uncaught one, as Python prints it.
  Sign sign = Sign::kNone;         // In its output.
  bool has_met = false;            // It is in a process group, or was.
  bool trains_alone = false;       // It has made an optimizer, and has not met.
  std::int64_t progress = 0;       // Changes whenever a collective is queued or finishes.
  std::vector<GroupRecord> groups;
  std::vector<ChildProcess> children;
  Samples samples;
  bool script_has_ended = false;  // Its training script is over, but a wrapper or Python's clean-up still runs.
};

// Of a whole job, or of one node's share of it.
struct JobEvidence {
  std::string run;   // The same on all its nodes, and for no other run.
  std::string name;  // What the user calls it: a Slurm step, or a run's id.
  int world_size = 0;
  std::vector<RankEvidence> ranks;
  std::vector<std::string> silent_hosts;  // They were asked, and have not answered.
};

struct RankExit {
  int rank = 0;
  int wait_status = 0;
  bool after_stop = false;     // We had signalled it.
  bool out_of_memory = false;  // Its cgroup says so.
  std::string gpu;
  std::string last_errors;
  RankEvidence last_words;  // From its probe, with the sign in its output.
};

}  // namespace dlrun
