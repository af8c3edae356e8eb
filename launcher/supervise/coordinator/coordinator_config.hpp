// What a coordinator is told about its job. The main process makes it for a run, and --dry-run for its plan.
#pragma once

#include <string>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/attempt_plan.hpp"
#include "supervise/launch/launch.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {

struct CoordinatorConfig : JobFacts {
  RosterRules rules;
  bool started_the_agents = false;  // So one that leaves will not come back.
  bool started_together = false;    // By srun or mpirun, with the same effect.
  bool may_queue = false;
  bool grace_was_given = false;
  int allocation = 0;  // Of a Slurm job, from 1. Else 0.
  std::string own_host;
  std::string slurm_step;  // If all the agents are its tasks, so that one that is refused has no substitute.
  Duration join_timeout{};
  Duration last_call{};  // How long enough nodes wait for more.
  Progress progress;
  Verdict last_failure;  // Under an earlier coordinator.
};

CoordinatorConfig coordinator_config(const Launch& launch, const Cluster& cluster, const std::string& run_name);

}  // namespace dlrun
