// Evidence in records, as the probe writes it and as it crosses from one process to another.
#pragma once

#include "dlrun/base/record.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

template <>
struct Converter<RankEvidence> {
  static Json write(const RankEvidence& rank);
  static RankEvidence read(const Json& json);
};

template <>
struct Converter<JobEvidence> {
  static Json write(const JobEvidence& job);
  static JobEvidence read(const Json& json);
};

}  // namespace dlrun
