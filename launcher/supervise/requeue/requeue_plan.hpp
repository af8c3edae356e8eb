// Checks at the start that a run with the requeue option can go on in another allocation, and settles when and how its
// ranks are asked to save. Runs in the main process, before anything is started.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "clusters/slurm/batch_job.hpp"
#include "supervise/launch/launch.hpp"

namespace dlrun {

// All times count back from the end of the allocation.
struct SaveSchedule {
  int signal = 0;
  Duration ask{};                    // When the ranks get the signal, unless Slurm has given it to them.
  Duration stop_waiting{};           // When the job is requeued, even if they have not ended.
  std::optional<SaveSignal> slurms;  // The job's own --signal, if we know of one. It has both parts.
  Duration time_limit = Duration::max();

  // Whether a signal that came so long before the end is Slurm's warning. Nothing else tells it from scancel's.
  bool is_warning(int number, Duration before_end, bool may_be_slurms) const;
};

struct ScheduleFacts {
  SaveSignal option;
  int frameworks_signal = 0;
  std::string slurms_signal;  // The value of --signal.
  std::optional<Duration> time_limit;
  bool script_dies_of_signal = false;  // That signal goes to the batch script, which has no trap for it.
};

SaveSchedule make_schedule(const ScheduleFacts& facts);

struct RequeuePlan {
  Environment environment;
  Options options;
  slurm::BatchJob job;
  slurm::BatchJob job_at_start;  // Slurm takes a node that is down out of a running job.
  SaveSchedule schedule;
  std::vector<std::string> output_files;  // Those that Slurm would empty in the next allocation.
};

// Throws if the job cannot be requeued. Completes the launch with what the agents and srun must know.
RequeuePlan plan_requeue(Launch& launch, const Cluster& cluster);

}  // namespace dlrun
