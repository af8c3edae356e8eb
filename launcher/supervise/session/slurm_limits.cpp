#include "supervise/session/slurm_limits.hpp"

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/hand_over.hpp"

namespace dlrun {
namespace {

void warn_of_kill_wait(const Launch& launch) {
  const auto given = launch.settings.find("grace");
  if (given == launch.settings.end() || given->second.from_site) return;
  const auto kill_wait = slurm::ask_kill_wait();
  if (!kill_wait || *kill_wait >= launch.options().grace) return;
  say(
      fmt::format("the grace is {}, but Slurm kills a job {} after it has cancelled it or its time is up (KillWait); "
                  "for more time to save, ask Slurm for a warning, such as --signal=USR1@120",
                  format_duration(launch.options().grace), format_duration(*kill_wait)));
}

// Slurm does not tell whether a job has that flag, so only the plugin can vouch for it.
void warn_of_no_kill(const Launch& launch) {
  const auto& nodes = launch.query.nnodes;
  const bool outlives_nodes = launch.options().spares > 0 || (nodes && nodes->min < nodes->max);
  if (!outlives_nodes || launch.environment().contains(slurm::kJobHasNoKill)) return;
  say("Slurm ends this job when it loses a node, unless the job was submitted with --no-kill");
}

}  // namespace

void warn_of_slurms_limits(const Launch& launch) {
  const Environment& environment = launch.environment();
  if (slurm::is_below_rank(environment)) return;  // The outer run has warned already.
  const bool is_in_job = slurm::has_allocation(environment);
  if (is_in_job || environment.contains(slurm::kHandedOver)) warn_of_kill_wait(launch);
  if (is_in_job) warn_of_no_kill(launch);
}

}  // namespace dlrun
