#include "supervise/session/starter_wait.hpp"

#include <utility>

#include "io/proc_files.hpp"

namespace dlrun {

bool StarterWait::goes_on(const std::set<pid_t>& starters) {
  is_writing_ = false;
  for (const pid_t starter : starters_carry_output_ ? starters : std::set<pid_t>()) {
    const WriteProgress progress = read_write_progress(starter);
    is_writing_ |= std::exchange(written_[starter], progress.written) != progress.written || progress.is_held_up;
  }
  if (is_writing_) last_sign_ = Clock::now();
  return Clock::now() - last_sign_ < limit_;
}

}  // namespace dlrun
