#include "spank/node/binding.hpp"

#include <fmt/format.h>

#include "dlrun/base/number_set.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/plan_node.hpp"
#include "dlrun/placement/plan_task.hpp"
#include "dlrun/placement/read_node.hpp"
#include "dlrun/placement/records.hpp"
#include "dlrun/slurm/user_binding.hpp"

namespace dlrun::spank {
namespace {

// Without a cgroup, slurmstepd's mask says nothing of the step, unless the step has that many CPUs: the whole node.
std::vector<int> granted_cpus(int cpu_count) {
  if (auto confined = step_cgroup_cpus(""); !confined.empty()) return confined;
  auto all = own_cpus();
  return cpu_count >= std::ssize(all) ? all : std::vector<int>();
}

std::vector<int> first_threads(const std::vector<Core>& cores, const std::vector<int>& cpus, std::size_t per_core) {
  std::vector<int> kept;
  for (const Core& core : cores) {
    auto threads = common(core.cpus, cpus);
    if (threads.size() > per_core) threads.resize(per_core);
    add_to(kept, threads);
  }
  return kept;
}

}  // namespace

NodeBinding survey_binding(const NodeRequest& request, int cpu_count, bool gpus_are_unmanaged) {
  const slurm::UserBinding user = slurm::UserBinding::from_variables(request.environment);
  NodeFindings findings = read_node(request, user.cpus ? std::vector<int>() : granted_cpus(cpu_count),
                                    user.memory ? std::vector<int>() : own_numa_nodes(""));
  if (!gpus_are_unmanaged) findings.visible = step_gpus(findings.inventory, request.environment);
  return {encode(findings), visibility_variables(request.environment), gpus_are_unmanaged};
}

NodePlacement place_task(NodeRequest request, const NodeBinding& binding, int local_rank, int rank_count) {
  NodeFindings findings = decode_findings(binding.findings);
  Environment removed = binding.visibility;
  std::erase_if(removed, [&](const auto& variable) { return request.environment.contains(variable.first); });
  request.environment.insert(removed.begin(), removed.end());
  // srun has compared the tasks with the GPUs that Slurm knows of.
  request.sharing_was_said = !binding.gpus_are_unmanaged;
  const FrameworkNeeds needs = framework_needs(request.options);
  if (binding.gpus_are_unmanaged && needs.counts_on_rank_per_gpu(rank_count)) {
    request.idle_advice = fmt::format("Slurm does not count this node's GPUs, so give --ntasks-per-node={}",
                                      findings.visible.gpus.size());
  }

  // Slurm's mask for this task is proof of what it granted. A slurmstepd on reserved cores, for one, fails this.
  const auto mask = own_cpus();
  if (common(mask, findings.cpus) != mask) findings.cpus.clear();
  const Options& options = request.options;
  const slurm::UserBinding user = slurm::UserBinding::from_variables(request.environment);
  const bool is_wanted = options.bind != Bind::kNone && !user.cpus;
  const bool matters = options.bind == Bind::kStrict || findings.machine.numa_distances.size() > 1;
  std::optional<std::string> notice;
  if (findings.cpus.empty() && is_wanted && matters) {
    notice = fall_back(
        options, fmt::format("no cgroup says which CPUs of {} are the step's, so tasks keep Slurm's", request.host),
        "ask for all the node's CPUs to have them bound");
  }

  // Where no cgroup hides them, a step with no GPU would see other jobs'.
  const VisibleGpus seen =
      findings.visible.gpus.empty() ? VisibleGpus() : visible_gpus(findings.inventory, request.environment);
  NodePlacement placed = plan_task(request, findings, seen, local_rank, rank_count);
  Placement& task = placed.ranks.at(0);
  if (user.threads_per_core > 0) task.cpus = first_threads(findings.machine.cores, task.cpus, user.threads_per_core);
  task.visibility.merge(removed);
  if (notice) placed.notices.push_back(*notice);
  return placed;
}

}  // namespace dlrun::spank
