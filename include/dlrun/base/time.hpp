// The clock and the unit of all timeouts. The clock is monotonic, so setting the date moves no deadline.
#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>

namespace dlrun {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// The first of those deadlines that are set.
inline std::optional<Clock::time_point> earliest(std::initializer_list<std::optional<Clock::time_point>> times) {
  std::optional<Clock::time_point> first;
  for (const auto& time : times) {
    if (time && (!first || *time < *first)) first = time;
  }
  return first;
}

}  // namespace dlrun
