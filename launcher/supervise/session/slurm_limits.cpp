#include "supervise/session/slurm_limits.hpp"

#include <algorithm>

#include "clusters/slurm/batch_job.hpp"
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/read_node.hpp"
#include "dlrun/slurm/hand_over.hpp"

namespace dlrun {
namespace {

void warn_of_kill_wait(const Launch& launch) {
  const auto given = launch.settings.find("grace");
  if (!launch.grace_was_given() || given->second.from_site) return;
  const auto kill_wait = slurm::ask_kill_wait();
  if (!kill_wait || *kill_wait >= launch.options().grace || slurm::find_warning_signal(launch.environment())) return;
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

// As srun's task, dlrun has only the GPUs that the step has asked for.
void warn_of_surplus(const Environment& environment) {
  const auto step = slurm::nodes_of_own_step(environment);
  if (step.empty()) return;
  const slurm::Allocation job = slurm::try_to_ask_allocation(environment);
  slurm::GpuRequest request = slurm::requested_gpus({}, job);
  request.per_task = slurm::count_gpus(job.tres_per_task);
  if (request.per_task > 0) request.total = 0;  // Some releases start fewer tasks than --gpus allows.
  const int here = parse_number(lookup(environment, "SLURM_GPUS_ON_NODE").value_or("")).value_or(0);
  const bool has_own_request = request.total == 0 && request.per_task == 0 && here != request.per_node;
  if (step.size() < job.nodes.size() || has_own_request) return;
  const auto surplus = slurm::describe_surplus(request, require_number(environment, "SLURM_STEP_NUM_TASKS"), job);
  // Without ConstrainDevices, a step that has asked for no GPU can use them all.
  if (surplus && (here > 0 || count_gpus({.environment = environment}) == 0)) say(*surplus);
}

}  // namespace

void warn_of_slurms_limits(const Launch& launch) {
  const Environment& environment = launch.environment();
  if (slurm::is_below_rank(environment)) return;  // The outer run has warned already.
  const bool is_in_job = slurm::has_allocation(environment);
  if (is_in_job || environment.contains(slurm::kHandedOver)) warn_of_kill_wait(launch);
  if (is_in_job) warn_of_no_kill(launch);
  warn_of_surplus(environment);
}

}  // namespace dlrun
