// Slurm's spank.h for C++, with typed access to what it tells a hook about its job.
#pragma once

// The header declares the hooks outside its own extern "C" block.
extern "C" {
#include <slurm/spank.h>
}

#include "dlrun/base/error.hpp"

namespace dlrun::spank {

// `Value` must be the type that spank.h gives for `item`.
template <typename Value>
Value job_item(spank_t spank, spank_item_t item) {
  Value value{};
  if (const auto result = spank_get_item(spank, item, &value); result != ESPANK_SUCCESS) {
    throw failure("Slurm did not give item {} of the job: {}", static_cast<int>(item), spank_strerror(result));
  }
  return value;
}

}  // namespace dlrun::spank
