// What dlrun --inspect prints: at most 25 lines for any size of job, or one line of JSON with everything.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/json.hpp"
#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "inspect/find_job.hpp"

namespace dlrun::inspect {

std::string show_job(const JobEvidence& job, Duration sampled, bool as_json);
std::string show_job_list(const std::vector<RunningJob>& jobs, bool as_json);

// From its summary.json.
std::string show_ended_run(const Json& summary, bool as_json);

}  // namespace dlrun::inspect
