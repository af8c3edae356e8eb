// What a node finds out once per step, in a child of slurmstepd that has only the job's privileges.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/environment.hpp"

namespace dlrun::spank {

struct Survey {
  std::string interface;
  std::string interface_address;
  Environment step_gpus;  // The visibility variables, which Slurm may remove before the tasks start.
  std::vector<std::string> notices;
};

Survey survey_node(const Environment& job_environment, const std::string& host);

std::string encode_survey(const Survey& survey);
Survey decode_survey(std::string_view record);

}  // namespace dlrun::spank
