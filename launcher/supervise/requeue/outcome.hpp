// What becomes of a job at the end of an allocation: the decision, checked against what Slurm says and allows.
#pragma once

#include <string>
#include <vector>

#include "supervise/requeue/decision.hpp"
#include "supervise/requeue/requeue_plan.hpp"

namespace dlrun {

struct Outcome {
  Decision decision;
  bool is_requeued_by_others = false;
  std::vector<std::string> excluded;
  std::vector<std::string> notices;
};

// Notes the failures so far in the job's comment. It blocks, so the main process calls it on a FileThread.
Outcome prepare_outcome(const RequeuePlan& plan, const AllocationEnd& end,
                        const std::vector<std::string>& faulty_nodes);

std::vector<std::string> describe_outcome(const Outcome& outcome, const RequeuePlan& plan);

}  // namespace dlrun
