// How many seeds a simulated test tries. For a long campaign, SIMULATION_SEED_FACTOR=N tries N times as many.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <functional>

namespace dlrun {

inline unsigned seed_count(unsigned usual) {
  const char* factor = std::getenv("SIMULATION_SEED_FACTOR");
  return usual * static_cast<unsigned>(factor == nullptr ? 1 : std::max(std::strtol(factor, nullptr, 10), 1L));
}

// Stops at the first seed that fails, and names it.
inline void for_each_seed(unsigned usual, const std::function<void(unsigned seed)>& test) {
  for (unsigned seed = 0; seed < seed_count(usual) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    test(seed);
  }
}

}  // namespace dlrun
