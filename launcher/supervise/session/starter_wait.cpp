#include "supervise/session/starter_wait.hpp"

#include <algorithm>
#include <utility>

#include "io/proc_files.hpp"
#include "io/process_tree.hpp"

namespace dlrun {
namespace {

// For srun to give its allocation back, which it tries again if Slurm's controller does not answer.
constexpr Duration kTimeWithNoWork = std::chrono::seconds(30);

// Such as srun's --epilog. srun always has a copy of itself for a child.
bool any_runs_a_command(const std::set<pid_t>& starters) {
  const ProcessTree tree;
  return std::ranges::any_of(starters, [&](pid_t starter) {
    const std::string program = read_process(starter).executable;
    return std::ranges::any_of(tree.children(starter), [&](const auto& child) { return child.executable != program; });
  });
}

}  // namespace

bool StarterWait::goes_on(const std::set<pid_t>& starters) {
  const auto now = Clock::now();
  is_writing_ = false;
  for (const pid_t starter : starters_carry_output_ ? starters : std::set<pid_t>()) {
    const WriteProgress progress = read_write_progress(starter);
    is_writing_ |= std::exchange(written_[starter], progress.written) != progress.written;
    is_writing_ |= progress.waits_for_disk || progress.waits_for_reader;
  }
  if (is_writing_) last_write_ = now;
  if (now - last_work_ < kCheckInterval) return now - last_write_ < limit_;  // Nearly always, they exit by then.
  const bool is_connected = has_connection(starters);
  awaits_output_ = is_connected && starters_carry_output_;
  if (starters.empty() || is_writing_ || is_connected || any_runs_a_command(starters)) last_work_ = now;
  return now - last_write_ < limit_ && now - last_work_ < kTimeWithNoWork;
}

}  // namespace dlrun
