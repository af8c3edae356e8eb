// The ranks' samples in the format of speedscope, with a profile for each rank.
#pragma once

#include "dlrun/base/json.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun::inspect {

// Throws if no rank has samples.
Json to_speedscope(const JobEvidence& job);

}  // namespace dlrun::inspect
