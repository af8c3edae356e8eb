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

std::optional<std::string> describe_gpus(const Submission& submission, const PlacedComponent& placed) {
  const Component& request = placed.request;
  const bool is_helper = request.has_one_typed_task && request.allocation && !typed_flags().contains("framework");
  if (is_helper) return std::nullopt;
  // A site's submit filter may have added GPUs that no option names.
  const slurm::GpuRequest gpus =
      request.gpus.is_empty() && !request.gpus.is_typed ? slurm::requested_gpus({}, placed.job) : request.gpus;
  const FrameworkNeeds needs = framework_needs(submission.options);
  const bool drives_all =
      needs.takes_several_gpus && (gpus.per_task > 1 || std::ranges::none_of(placed.nodes, has_peers));
  if (needs.ranks_per_node == 0 && !drives_all) {
    const auto mismatch = slurm::describe_mismatch(placed.nodes, gpus, placed.job);
    // Agents say for themselves where ranks share a GPU.
    if (mismatch)
      return submission.starts_agents && mismatch->find("share") != std::string::npos ? std::nullopt : mismatch;
  }
  const bool chooses_a_part = request.allocation && gpus.is_typed;
  if (chooses_a_part) return std::nullopt;
  slurm::GpuRequest counted = gpus;
  if (gpus.per_node == 0 && gpus.total == 0 && !request.allocation) {
    for (const Node& node : placed.nodes) counted.total += node.rank_count * gpus.per_task;
  }
  return slurm::describe_surplus(counted, placed.job);
}

std::optional<std::string> describe_dropped_list(const PlacedComponent& placed, const Environment& environment) {
  const auto list = slurm::is_in_step(environment) ? std::nullopt : slurm::users_gpu_list(environment);
  if (!list || placed.request.gpus.is_empty() || list->first == "HIP_VISIBLE_DEVICES") return std::nullopt;
  return fmt::format("Slurm chooses a step's GPUs, so {}={} has no effect; for that many, give --gpus-per-node={}",
                     list->first, list->second, split(list->second, ',').size());
}

}  // namespace

std::vector<std::string> step_notices(const Submission& submission, const std::vector<PlacedComponent>& components,
                                      const Environment& environment) {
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
