// Counts the job's restarts, and chooses the pause that keeps a crash loop from hammering the cluster.
// Coordinator::restart_after asks it, in the main process.
#pragma once

#include <algorithm>
#include <optional>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

class RestartPolicy {
 public:
  RestartPolicy(int limit, int used) : limit_(limit), used_(used) {}

  int used() const { return used_; }
  bool has_one_left() const { return used_ < limit_; }

  // The pause before the next attempt, given how long the failed one ran. Nothing if no restart is left.
  std::optional<Duration> take(Clock::duration ran_for) {
    if (!has_one_left()) return std::nullopt;
    ++used_;
    quick_failures_ = ran_for < kHealthyRun ? quick_failures_ + 1 : 0;
    if (quick_failures_ <= 1) return Duration(0);
    return std::min(kFirstPause * (1 << std::min(quick_failures_ - 2, 10)), kLongestPause);
  }

 private:
  static constexpr Duration kHealthyRun = std::chrono::seconds(60);
  static constexpr Duration kFirstPause{250};
  static constexpr Duration kLongestPause = std::chrono::seconds(60);

  int limit_;
  int used_;
  int quick_failures_ = 0;  // In a row.
};

}  // namespace dlrun
