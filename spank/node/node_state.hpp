// What slurmstepd prepares for a step's tasks on one node, and the memory that they share.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string>

#include "dlrun/base/file_descriptor.hpp"
#include "spank/node/address_exchange.hpp"
#include "spank/node/once_per_node.hpp"

namespace dlrun::spank {

// What a task leaves for slurmstepd and its siblings. It lies in shared memory, which the task loses at exec.
struct TaskRecord {
  std::atomic<int> rank;
  std::atomic<int> pid;
  std::atomic<bool> started;
  std::atomic<bool> has_ended;  // slurmstepd sets these two.
  std::atomic<int> wait_status;
  std::atomic<std::size_t> journal_bytes;  // That noted its start. 0 if srun takes no reports.
  std::atomic<bool> has_error_file;
  std::array<char, 4096> error_file;  // Only the user's processes read it.
  std::size_t placement_size;
  std::array<char, 32768> placement;  // Encoded, for the table of --dl-explain. Only tasks read it.
};

struct NodeProgress {
  OncePerNode survey_notices;
  OncePerNode placement_notices;
  OncePerNode cache_notice;
  OncePerNode refusal;
  std::atomic<std::size_t> tasks_placed;
  SharedAddress master_address;
};

// Made before the tasks are forked, so each of them has a copy.
struct NodeState {
  std::string received;      // See step_environment.
  std::string survey;        // Unread bytes from the child that ran survey_node.
  std::string survey_error;  // Or else why there are none.
  int survey_exit_code = 0;
  std::span<TaskRecord> tasks;
  NodeProgress* progress = nullptr;  // Shared too. Null if there was no memory for it.
  FileDescriptor journal;            // Root never reads it.
  std::size_t finished_tasks = 0;
  bool srun_is_unreachable = false;
  bool ending = false;
};

}  // namespace dlrun::spank
