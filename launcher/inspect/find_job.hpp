// Finds the job that the user means, and collects its evidence: under Slurm through a step of our own, and elsewhere
// through its coordinator.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/probe/probe_client.hpp"

namespace dlrun::inspect {

class JobHasNoRanks : public Error {
 public:
  JobHasNoRanks(bool has_ended, const std::string& message) : Error(kExitFailure, message), has_ended_(has_ended) {}
  bool has_ended() const { return has_ended_; }

 private:
  bool has_ended_;
};

struct RunningJob {
  std::string id;
  std::string description;
};

// Such as 4711, 4711.0, 4711_3 or 4711+1.
bool is_slurm_id(std::string_view name);

// The user's, in Slurm and on this host. Throws if there is none.
std::vector<RunningJob> list_running_jobs(const Environment& environment);

JobEvidence ask_job(const std::string& name, Question question, const Environment& environment);

}  // namespace dlrun::inspect
