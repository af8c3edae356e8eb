// Puts evidence and findings into words: for a hang's report, a failure's, and dlrun --inspect.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/suspects.hpp"

namespace dlrun {

// "rank 17 on gpu03"
std::string name_rank(const RankEvidence& rank);

// Where the other ranks are, and last the suspects. At most 20 lines for any size of job.
std::vector<std::string> describe_job(const JobEvidence& job, const Findings& findings);

// For a job that has stopped with no suspect: that the evidence singles nobody out, and why.
std::string describe_lack_of_suspects(const JobEvidence& job, const Findings& findings);

// The warnings about a job that has not failed. Each is nothing if it does not apply.
std::optional<std::string> warn_of_training_alone(const JobEvidence& job);
std::optional<std::string> warn_of_early_exit(const JobEvidence& job);
std::optional<std::string> warn_of_mismatch(const JobEvidence& job);

}  // namespace dlrun
