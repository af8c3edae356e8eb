// Changes our own batch job through scontrol. All of these block, so the main process calls them on a FileThread.
#pragma once

#include <string>
#include <vector>

#include "supervise/requeue/requeue_plan.hpp"

namespace dlrun {

// As many of `faulty` as Slurm says the job could start without. Adds a notice about the others.
std::vector<std::string> choose_exclusion(const RequeuePlan& plan, const std::vector<std::string>& faulty,
                                          std::vector<std::string>& notices);

// sbatch's options for a job like this one.
std::vector<std::string> describe_request(const slurm::BatchJob& job);

// Returns what scontrol has printed, which may be a mere warning.
std::string update_job(const std::string& setting, const Environment& environment);

// This and the next return why they have failed, or an empty text.
std::string write_comment(const std::string& comment, const Environment& environment);

// A job that has been requeued meanwhile only gets the exclusion, and a cancelled one nothing. No job is ever held.
// We may be killed in here.
std::string requeue_job(const RequeuePlan& plan, const std::vector<std::string>& excluded);

}  // namespace dlrun
