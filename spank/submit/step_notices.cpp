#include "spank/submit/step_notices.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/affinity.hpp"
#include "spank/submit/flags.hpp"
#include "spank/submit/slurmctld.hpp"

namespace dlrun::spank {
namespace {

bool has_peers(const Node& node) { return node.rank_count > 1; }

std::string say_where_count_is(const Submission& submission, const Component& request, int tasks) {
  const auto& job = request.allocation;
  if (!job || request.typed_tasks > 0) return "";
  // Nothing tells such a count from one of the user's.
  if (job->made_up_tasks == tasks && job->tasks_per_node == 0) {
    return ". Beside --hint or --threads-per-core Slurm makes one up, unless the job itself is given --dl-framework";
  }
  const Environment& environment = submission.environment;
  if (environment.contains(slurm::kSubmititVariable)) {
    return ". Under submitit or Hydra, set tasks_per_node to the number of GPUs on each node instead";
  }
  const bool is_inherited = environment.contains("SLURM_NTASKS") || environment.contains("SLURM_NTASKS_PER_NODE");
  return is_inherited && !job->count_is_ours ? ". Do that in the job's own options, such as its #SBATCH lines" : "";
}

std::optional<std::string> describe_gpus(const Submission& submission, const PlacedComponent& placed) {
  const Component& request = placed.request;
  const bool is_helper = request.typed_tasks == 1 && request.allocation && !typed_flags().contains("framework");
  if (is_helper) return std::nullopt;
  if (submission.hidden_launcher && std::ranges::none_of(placed.nodes, has_peers)) {
    if (placed.nodes.size() == 1) return std::nullopt;
    return fmt::format(
        "{} starts ranks itself, once on each node, so only its own flags can join the nodes into one world",
        *submission.hidden_launcher);
  }
  // A site's submit filter may have added GPUs that no option names.
  const slurm::GpuRequest gpus =
      request.gpus.is_empty() && !request.gpus.is_typed ? slurm::requested_gpus({}, placed.job) : request.gpus;
  int tasks = 0;
  for (const Node& node : placed.nodes) tasks += node.rank_count;
  const FrameworkNeeds needs = framework_needs(submission.options);
  const bool drives_all =
      needs.takes_several_gpus && (gpus.per_task > 1 || std::ranges::none_of(placed.nodes, has_peers));
  if (needs.ranks_per_node == 0 && !drives_all) {
    const auto mismatch = slurm::describe_mismatch(placed.nodes, gpus, placed.job);
    // Agents say for themselves where ranks share a GPU.
    if (mismatch && submission.starts_agents && mismatch->find("ranks will share") != std::string::npos)
      return std::nullopt;
    if (mismatch) return *mismatch + say_where_count_is(submission, request, tasks);
  }
  const bool chooses_a_part = request.allocation && (gpus.is_typed || (gpus.per_task > 0 && request.typed_tasks > 0));
  return chooses_a_part ? std::nullopt : slurm::describe_surplus(gpus, tasks, placed.job);
}

std::optional<std::string> describe_dropped_list(const PlacedComponent& placed, const Environment& environment) {
  const auto list = slurm::is_in_step(environment) ? std::nullopt : slurm::users_gpu_list(environment);
  if (!list || placed.request.gpus.is_empty() || list->first == "HIP_VISIBLE_DEVICES") return std::nullopt;
  const auto count = static_cast<int>(split(list->second, ',').size());
  const bool hides_all = count == 0 || list->second == "-1";
  std::string advice = hides_all ? "; for none, give --gres=none" : "";
  if (!hides_all && count != placed.request.gpus.per_node)
    advice = fmt::format("; for that many, give --gpus-per-node={}", count);
  return fmt::format("Slurm chooses a step's GPUs, so {}={} has no effect{}", list->first, list->second, advice);
}

}  // namespace

std::vector<std::string> step_notices(const Submission& submission, const std::vector<PlacedComponent>& components) {
  const Environment& environment = submission.environment;
  std::optional<std::string> about_gpus;
  bool hides_peers = false;
  for (const PlacedComponent& placed : components) {
    if (!about_gpus) about_gpus = describe_gpus(submission, placed);
    hides_peers |= placed.request.isolates_gpus && std::ranges::any_of(placed.nodes, has_peers);
  }
  std::vector<std::string> notices;
  if (about_gpus) notices.push_back(*about_gpus);
  if (const auto dropped = describe_dropped_list(components.at(0), environment)) notices.push_back(*dropped);
  if (submission.starts_agents) return notices;
  if (hides_peers) notices.push_back(describe_isolation(slurm_release()));
  if (const auto threads = describe_thread_binding(environment)) notices.push_back(*threads);
  return notices;
}

}  // namespace dlrun::spank
