#include "supervise/requeue/outcome.hpp"

#include <set>

#include "dlrun/base/error.hpp"
#include "supervise/requeue/job_control.hpp"

namespace dlrun {

Outcome prepare_outcome(const RequeuePlan& plan, const AllocationEnd& end,
                        const std::vector<std::string>& faulty_nodes) {
  const slurm::BatchJob& job = plan.job;
  const int exit_code = end.verdict.exit_code;
  if (job.restarts() > end.requeues_used) {
    const std::string reason = job.is_preempted() ? "pre-emption" : "a request to Slurm";
    return {{true, exit_code != 0 ? exit_code : kExitTimeout, end.why_asked.empty() ? reason : end.why_asked},
            /*is_requeued_by_others=*/true};
  }
  if (!job.is_running()) return {{false, exit_code}};
  Outcome outcome{decide_requeue(end)};
  Decision& decision = outcome.decision;
  if (!decision.requeues) return outcome;
  const std::string comment = decision.streak.to_comment(job.field("Comment"), end.requeues_used);
  const std::string trouble = comment == job.field("Comment") ? "" : write_comment(comment, plan.environment);
  // With no accounting database, Slurm 22.05 refuses every change to a running job that it has taken a node from.
  if (!trouble.empty() && job.hosts("NodeList") == plan.job_at_start.hosts("NodeList")) {
    outcome.notices.push_back("cannot count failures in the job's comment, so each earlier allocation counts as one: " +
                              trouble);
    AllocationEnd worst = end;
    worst.streak.count = end.requeues_used;
    decision = decide_requeue(worst);
  }
  // Slurm may kill the ranks of a node that it sets down before their agent, which then looks like a rank's failure.
  std::vector<std::string> faulty = plan.job_at_start.hosts("NodeList");
  const std::vector<std::string> left = job.hosts("NodeList");
  const std::set<std::string> still_ours(left.begin(), left.end());
  std::erase_if(faulty, [&](const std::string& node) { return still_ours.contains(node); });
  faulty.insert(faulty.end(), faulty_nodes.begin(), faulty_nodes.end());
  if (decision.requeues) outcome.excluded = choose_exclusion(plan, faulty, outcome.notices);
  return outcome;
}

std::vector<std::string> describe_outcome(const Outcome& outcome, const RequeuePlan& plan) {
  const Decision& decision = outcome.decision;
  const std::string job = slurm::own_job_id(plan.environment);
  const auto& excluded = outcome.excluded;
  std::vector<std::string> lines = outcome.notices;
  if (outcome.is_requeued_by_others) {
    lines.push_back(fmt::format("job {} has been requeued already, after {}", job, decision.reason));
  } else if (decision.requeues) {
    lines.push_back(fmt::format("requeueing job {} after {}{} (requeue {} of {})", job, decision.reason,
                                excluded.empty() ? "" : ", without " + name_hosts(excluded),
                                slurm::own_restart_count(plan.environment) + 1, plan.options.requeues));
  } else if (!decision.reason.empty()) {
    lines.push_back(fmt::format("not requeueing job {}: {}", job, decision.reason));
  }
  return lines;
}

}  // namespace dlrun
