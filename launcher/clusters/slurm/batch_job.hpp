// What slurmctld knows of the job that we run in: its state, its time limit, and what it has asked for.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/time.hpp"

namespace dlrun::slurm {

using WallTime = std::chrono::system_clock::time_point;

// How long a call that the job depends on is repeated. A backup controller takes over after two minutes.
inline constexpr Duration kLongestOutage = std::chrono::minutes(5);

// The answer of `scontrol show job`.
class BatchJob {
 public:
  // Throws, with scontrol's words, if the text describes no job.
  explicit BatchJob(std::string_view text);

  // By scontrol's name for it. Empty where it is not set.
  std::string field(std::string_view name) const;
  std::vector<std::string> hosts(std::string_view name) const;

  bool is_running() const;  // Or suspended. Not once it is being cancelled or requeued.
  bool is_preempted() const { return time_of("PreemptTime").has_value(); }
  int restarts() const;

  // Nothing for a job with no time limit. A pre-emption brings the end forward.
  std::optional<WallTime> end() const;
  std::optional<Duration> time_limit() const;

 private:
  std::optional<WallTime> time_of(std::string_view name) const;

  std::map<std::string, std::string, std::less<>> fields_;
};

// What one of Slurm's commands wrote to both its streams. None of the job's variables shape its request.
std::string run_slurm_command(std::vector<std::string> command, const Environment& environment,
                              Duration timeout = std::chrono::seconds(30));

// For scontrol. The plain id of an array's last task would name the whole array.
std::string own_job_id(const Environment& environment);

// How often the job had been requeued when this allocation began.
int own_restart_count(const Environment& environment);

// Throws if slurmctld does not answer.
BatchJob ask_own_job(const Environment& environment, Duration timeout = std::chrono::seconds(30));

// The same, but for some minutes it asks again while slurmctld cannot be reached.
BatchJob wait_for_own_job(const Environment& environment);

// Whether the job is pre-empted or requeued, rather than cancelled. Throws if slurmctld does not say at once.
bool is_making_way(const Environment& environment);

// The value of the job's --signal, or an empty one if only its presence is known. Slurm does not tell. The plugin does,
// and without it the script's header shows all but what was given on sbatch's command line.
std::optional<std::string> find_warning_signal(const Environment& environment);

// The value of one of sbatch's long options, such as "--signal", in the job's #SBATCH lines.
std::optional<std::string> find_option_in_script(std::string_view name, const Environment& environment);
std::optional<std::string> read_sbatch_option(std::string_view name, std::string_view script);

}  // namespace dlrun::slurm
