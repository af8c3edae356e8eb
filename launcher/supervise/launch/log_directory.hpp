// Where a run's logs go. The coordinator and each agent work that out for themselves.
#pragma once

#include <optional>
#include <string>

#include "supervise/launch/launch.hpp"

namespace dlrun {

// The variables that fill in the patterns of --log-dir, which are those of sbatch's --output that name a job.
Environment job_variables(const Environment& environment);

// LOG_DIR/RUN_NAME, or empty if the launch keeps no logs. `job` is for a process that is not in the job itself.
std::string run_directory(const Launch& launch, const std::string& run_name, Environment job = {});

// Says so if the logs will not be where the user expects them.
std::optional<std::string> describe_log_trouble(const Launch& launch);

}  // namespace dlrun
