// What dlrun --inspect prints: at most 25 lines for any size of job, or one line of JSON with everything.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/json.hpp"
#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "inspect/find_job.hpp"

namespace dlrun::inspect {

// "58 s", "58 min" or "3 h 58 min".
std::string round_time(std::int64_t milliseconds);

// `history` goes into the JSON, unless it is null.
std::string show_job(const JobEvidence& job, Duration sampled, bool as_json, const Json& history);
std::string show_job_list(const std::vector<RunningJob>& jobs, bool as_json);

}  // namespace dlrun::inspect
