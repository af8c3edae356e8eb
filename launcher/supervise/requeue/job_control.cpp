#include "supervise/requeue/job_control.hpp"

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun {
namespace {

// Each trial is a call to slurmctld, and the allocation may be ending.
constexpr std::size_t kMostTrials = 8;
constexpr int kMostTries = 5;
constexpr Duration kTrialTimeout = std::chrono::seconds(10);

// ExcNodeList can change only while a job is pending. A requeued job stays so until its last process has gone, and for
// a while after, so no hold is needed.
constexpr const char* kRequeueScript = R"(trap '' TERM
scontrol requeue Incomplete "$1" && if [ -n "$2" ]; then scontrol update "JobId=$1" "ExcNodeList=$2"; fi)";

std::string with_earlier_exclusions(const slurm::BatchJob& job, const std::vector<std::string>& nodes) {
  std::vector<std::string> all = job.hosts("ExcNodeList");
  all.insert(all.end(), nodes.begin(), nodes.end());
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return fold_hosts(all);
}

bool has_time_for_trial(const slurm::BatchJob& job) {
  return !job.end() || *job.end() - std::chrono::system_clock::now() > 2 * kTrialTimeout;
}

// Empty if there is none.
std::string find_obstacle(const RequeuePlan& plan, const std::vector<std::string>& nodes) {
  const slurm::BatchJob& job = plan.job_at_start;
  if (!job.field("HetJobId").empty()) return "the job is heterogeneous";
  for (const std::string& required : job.hosts("ReqNodeList")) {
    if (std::ranges::count(nodes, required) > 0) return "the job asks for it with --nodelist";
  }
  std::vector<std::string> trial = describe_request(job);
  trial.insert(trial.begin(),
               {"sbatch", "--test-only", "--wrap=true", "--exclude=" + with_earlier_exclusions(plan.job, nodes)});
  const std::string answer = slurm::run_slurm_command(std::move(trial), plan.environment, kTrialTimeout);
  if (answer.find(" to start at ") != std::string::npos) return "";
  const auto lines = split(trim(answer), '\n');
  return fmt::format("the job might never start without it (sbatch --test-only said {})",
                     quote(lines.empty() ? "" : lines.back()));
}

// Slurm may refuse this until it has cleared the old allocation away.
void exclude_from_requeued_job(const std::string& exclusion, const Environment& environment) {
  for (int tries = 0; tries < kMostTries && !update_job("ExcNodeList=" + exclusion, environment).empty(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200) * (1 << tries));
  }
}

// "gres:gpu:a100:8" or "gres/gpu:a100:8" is "gpu:a100:8", as sbatch takes it.
std::string to_gres(std::string_view tres) {
  std::vector<std::string> items;
  for (const auto item : split(tres, ',')) {
    if (!item.starts_with("gres:") && !item.starts_with("gres/")) continue;
    std::ranges::replace(items.emplace_back(item.substr(item.find_first_of(":/") + 1)), '=', ':');
  }
  return join(items, ",");
}

}  // namespace

std::vector<std::string> describe_request(const slurm::BatchJob& job) {
  using Row = std::pair<const char*, const char*>;
  constexpr std::array kFieldAndOption{
      Row{"Partition", "partition"},     Row{"Account", "account"},          Row{"QOS", "qos"},
      Row{"Reservation", "reservation"}, Row{"Features", "constraint"},      Row{"ReqNodeList", "nodelist"},
      Row{"NumNodes", "nodes"},          Row{"TimeLimit", "time"},           Row{"MinCPUsNode", "mincpus"},
      Row{"MinMemoryNode", "mem"},       Row{"MinMemoryCPU", "mem-per-cpu"}, Row{"Comment", "comment"}};
  std::vector<std::string> options;
  for (const auto& [name, option] : kFieldAndOption) {
    const std::string value = job.field(name);
    if (!value.empty() && value != "0") options.push_back(fmt::format("--{}={}", option, value));
  }
  if (const std::string gres = to_gres(job.field("TresPerNode")); !gres.empty()) options.push_back("--gres=" + gres);
  for (const auto& [name, option] : {Row{"TresPerJob", "gpus"}, Row{"TresPerTask", "gpus-per-task"}}) {
    const std::string gres = to_gres(job.field(name));
    if (!gres.starts_with("gpu:")) continue;
    options.push_back(fmt::format("--{}={}", option, split(gres, ',')[0].substr(gres.find(':') + 1)));
    options.push_back("--ntasks=" + job.field("NumTasks"));
  }
  return options;
}

std::vector<std::string> choose_exclusion(const RequeuePlan& plan, const std::vector<std::string>& faulty,
                                          std::vector<std::string>& notices) {
  std::vector<std::string> candidates = plan.job_at_start.hosts("NodeList");
  std::erase_if(candidates, [&](const std::string& node) { return std::ranges::count(faulty, node) == 0; });
  if (candidates.empty()) return {};
  std::string obstacle = find_obstacle(plan, candidates);
  if (obstacle.empty()) return candidates;

  std::vector<std::string> excluded;
  std::vector<std::string> kept;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    excluded.push_back(candidates[i]);
    if (candidates.size() > 1 && i < kMostTrials && has_time_for_trial(plan.job)) {
      std::string own = find_obstacle(plan, excluded);
      if (own.empty()) continue;
      obstacle = std::move(own);
    }
    excluded.pop_back();
    kept.push_back(candidates[i]);
  }
  if (!kept.empty()) notices.push_back(fmt::format("not excluding {}: {}", name_hosts(kept), obstacle));
  return excluded;
}

std::string update_job(const std::string& setting, const Environment& environment) {
  const std::string job = "JobId=" + slurm::own_job_id(environment);
  return std::string(trim(slurm::run_slurm_command({"scontrol", "update", job, setting}, environment)));
}

std::string write_comment(const std::string& comment, const Environment& environment) {
  const std::string said = update_job("Comment=" + comment, environment);
  try {
    if (said.empty() || slurm::ask_own_job(environment).field("Comment") == comment) return "";
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first complaint says as much.
  }
  return "scontrol said " + quote(said);
}

std::string requeue_job(const RequeuePlan& plan, const std::vector<std::string>& excluded) {
  const slurm::BatchJob& job = plan.job;
  const Environment& environment = plan.environment;
  const std::string exclusion = excluded.empty() ? "" : with_earlier_exclusions(job, excluded);
  const std::vector<std::string> script{"/bin/sh", "-c", kRequeueScript, "sh", slurm::own_job_id(environment),
                                        exclusion};
  // The requeue kills the batch script within milliseconds, and us with it. A step of its own has KillWait to finish.
  if (!excluded.empty()) {
    std::vector<std::string> step{
        "srun",       "--jobid=" + job.field("JobId"), "--nodelist=" + job.field("BatchHost"), "--nodes=1",
        "--ntasks=1", "--job-name=dlrun-requeue"};
    for (const auto flag : split_words(slurm::kHelperStepFlags)) step.emplace_back(flag);
    step.insert(step.end(), script.begin(), script.end());
    slurm::run_slurm_command(std::move(step), environment, std::chrono::seconds(15));
  }
  // What scontrol prints does not tell whether it has worked. We ask before each try, because a dlrun that has outlived
  // its allocation must not requeue the next one.
  std::string said;
  const auto deadline = Clock::now() + slurm::kLongestOutage;
  for (int tries = 0; Clock::now() < deadline;) {
    try {
      const slurm::BatchJob now = slurm::ask_own_job(environment);
      if (now.restarts() > slurm::own_restart_count(environment)) {
        if (!excluded.empty() && now.field("ExcNodeList") != exclusion)
          exclude_from_requeued_job(exclusion, environment);
        return "";
      }
      if (!now.is_running()) return "the job is already in the state " + now.field("JobState");
      if (++tries > kMostTries) break;
      said = "scontrol said " + quote(trim(slurm::run_slurm_command(script, environment)));
      if (tries == 1) continue;
    } catch (const Error& error) {
      said = error.what();
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  return said;
}

}  // namespace dlrun
