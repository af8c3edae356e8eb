// What a node finds out once per step, in a child of slurmstepd that has only the job's privileges.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "spank/node/binding.hpp"

namespace dlrun::spank {

struct Survey {
  std::string interface;
  std::string interface_address;
  NodeBinding binding;
  std::vector<std::string> notices;
  Environment users_master;  // MASTER_ADDR and MASTER_PORT, before an image or a container's hook could set them.
};

// `cpu_count` is how many of the node's CPUs Slurm gave the step.
Survey survey_node(const Environment& job_environment, const std::string& host, int cpu_count);

std::string encode_survey(const Survey& survey);
Survey decode_survey(std::string_view record);

}  // namespace dlrun::spank
