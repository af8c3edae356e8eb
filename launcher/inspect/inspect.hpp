// dlrun --inspect: looks into a running job, and changes nothing in it.
#pragma once

#include <string>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/time.hpp"

namespace dlrun::inspect {

// The argument with which dlrun is the task of a step that collects evidence.
inline constexpr const char* kAnswerFlag = "--answer-for-node";

struct InspectRequest {
  std::string job;  // A Slurm job or step, a run's id, a log directory, or empty.
  bool json = false;
  bool watch = false;
  Duration sample{};
  std::string profile;  // A file for the samples.
  Environment environment;
};

// Prints the answer. Throws if there is none.
void run_inspection(const InspectRequest& request);

}  // namespace dlrun::inspect
