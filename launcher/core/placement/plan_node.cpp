// Puts a node's plan together: GPUs first, then what lies beside them, and a word about whatever fell short.
#include "dlrun/placement/plan_node.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/core_plan.hpp"
#include "dlrun/placement/gpu_visibility.hpp"
#include "dlrun/placement/nic_plan.hpp"

namespace dlrun {
namespace {

// Local rank L opens cuda:L, however many GPUs are left over. A lone rank is there to drive them all.
void assign_gpus(const NodeRequest& request, const VisibleGpus& visible, NodePlacement& node) {
  const auto gpu_count = static_cast<int>(visible.gpus.size());
  const auto rank_count = static_cast<int>(node.ranks.size());
  if (gpu_count == 0) return;
  for (Placement& rank : node.ranks) rank.visibility = visible.corrections;
  if (rank_count < gpu_count && !request.idle_advice.empty()) {
    node.notices.push_back(fmt::format("{} for a node's {}: {} will be idle; {}", counted(rank_count, "rank"),
                                       counted(gpu_count, "GPU"), counted(gpu_count - rank_count, "GPU"),
                                       request.idle_advice));
  }
  if (rank_count == 1) {
    for (int index = 0; index < gpu_count; ++index) node.ranks[0].gpus.push_back({index, visible.gpus[index].pci});
    return;
  }
  // CUDA shows a process only the first of several MIG instances.
  const bool only_own = request.options.gpu_visibility == GpuVisibility::kOwn || visible.gpus[0].is_mig();
  for (int local = 0; local < rank_count; ++local) {
    const int index = local % gpu_count;
    Placement& rank = node.ranks[local];
    rank.gpus = {{index, visible.gpus[index].pci}};
    rank.sees_only_its_gpus = only_own;
    if (only_own) rank.visibility[visible.variable] = visible.gpus[index].name;
  }
  if (rank_count > gpu_count && !request.sharing_was_said) {
    node.notices.push_back(fmt::format(
        "{} ranks share {} on {}: local rank L has GPU L % {}{}", rank_count, counted(gpu_count, "GPU"), request.host,
        gpu_count,
        only_own ? "" : fmt::format("; open that one, or give {}=own", request.options.flag("gpu-visibility"))));
  }
}

const PciDevice* find_gpu(const Machine& machine, const Gpu& gpu) {
  const auto& all = machine.accelerators;
  const auto found =
      std::find_if(all.begin(), all.end(), [&](const auto& device) { return device.address == gpu.pci; });
  return found == all.end() ? nullptr : &*found;
}

void assign_nics(const Machine& machine, NodePlacement& node) {
  std::vector<const PciDevice*> gpus;
  std::vector<Placement*> owners;
  for (Placement& rank : node.ranks) {
    for (const Gpu& gpu : rank.gpus) {
      if (const PciDevice* device = find_gpu(machine, gpu)) {
        gpus.push_back(device);
        owners.push_back(&rank);
      }
    }
  }
  const auto plan = plan_nics(machine, gpus);
  for (std::size_t i = 0; i < plan.size(); ++i) {
    auto& nics = owners[i]->nics;
    for (const auto& name : plan[i]) {
      if (std::find(nics.begin(), nics.end(), name) == nics.end()) nics.push_back(name);
    }
  }
}

// At most one thing is said, the one that costs most.
std::optional<std::string> review_cores(const NodeRequest& request, const NodeFindings& findings, const CorePlan& plan,
                                        const std::vector<int>& lost_gpus, const std::vector<int>& far_gpus) {
  const Options& options = request.options;
  const std::size_t cpu_count = findings.cpus.size();
  const bool slurm_has_more = slurm::is_in_job(request.environment) && findings.cpus != all_cpus(findings.machine);
  const std::string_view more_cpus = slurm_has_more ? "ask for more with --cpus-per-task" : "start fewer ranks";
  const std::size_t ranks = plan.cpus.size();
  if (plan.unit == CorePlan::Unit::kShared) {
    return fall_back(options, fmt::format("{} ranks share {} on {}", ranks, counted(cpu_count, "CPU"), request.host),
                     more_cpus);
  }
  if (!lost_gpus.empty()) {
    return fall_back(
        options, fmt::format("cannot tell which cores are near GPU {} on {}", format_ranges(lost_gpus), request.host),
        options.topology.empty() ? "check that its driver is loaded, and that CUDA_DEVICE_ORDER is unset"
                                 : fmt::format("check that {} is up to date", quote(options.topology)));
  }
  const std::string single = fmt::format("each rank on {} has a single CPU", request.host);
  if (!far_gpus.empty()) {
    return fall_back(options,
                     fmt::format("no CPU near GPU {} on {} is left among those granted, so far ones are used{}",
                                 format_ranges(far_gpus), request.host,
                                 cpu_count == ranks ? ", and each rank has a single CPU" : ""),
                     slurm_has_more
                         ? "ask for more with --cpus-per-task, or for near ones with --gres-flags=enforce-binding"
                         : "allow more CPUs, or choose other GPUs");
  }
  if (plan.unit == CorePlan::Unit::kThreads) {
    return fall_back(
        options,
        cpu_count == ranks ? single + ", a part of a core" : fmt::format("ranks share cores on {}", request.host),
        more_cpus);
  }
  if (cpu_count == ranks && slurm_has_more) return fmt::format("{}; {}", single, more_cpus);
  return std::nullopt;
}

void assign_cores(const NodeRequest& request, const NodeFindings& findings, NodePlacement& node) {
  const Machine& machine = findings.machine;
  std::vector<std::vector<int>> homes;
  std::vector<int> lost_gpus;
  for (const Placement& rank : node.ranks) {
    auto& home = homes.emplace_back();
    for (const Gpu& gpu : rank.gpus) {
      if (const PciDevice* device = find_gpu(machine, gpu)) {
        add_to(home, device->cpus);
      } else if (machine.numa_distances.size() > 1) {  // With one NUMA node, nothing is far.
        add_to(lost_gpus, {gpu.index});
      }
    }
  }
  const CorePlan plan = plan_cores(machine, findings.cpus, homes);
  for (std::size_t i = 0; i < node.ranks.size(); ++i) {
    node.ranks[i].cpus = plan.cpus[i];
    node.ranks[i].numa = common(numa_nodes_of(machine, plan.cpus[i]), findings.numa);
  }
  std::vector<int> far_gpus;
  for (const int rank : plan.far_ranks) {
    for (const Gpu& gpu : node.ranks[rank].gpus) add_to(far_gpus, {gpu.index});
  }
  const auto notice = review_cores(request, findings, plan, lost_gpus, far_gpus);
  if (notice) node.notices.push_back(*notice);
}

}  // namespace

std::string fall_back(const Options& options, std::string_view problem, std::string_view remedy) {
  if (options.bind != Bind::kStrict) return fmt::format("{}; {}", problem, remedy);
  throw failure("{0}=strict refuses to start: {1}; {2}, or give {0}=auto", options.flag("bind"), problem, remedy);
}

void place_beside_gpus(const NodeRequest& request, const NodeFindings& findings, NodePlacement& node) {
  assign_nics(findings.machine, node);
  if (!findings.cpus.empty()) assign_cores(request, findings, node);
}

NodePlacement plan_node(const NodeRequest& request, const NodeFindings& findings, int rank_count) {
  NodePlacement node{.ranks = std::vector<Placement>(rank_count)};
  const VisibleGpus& visible = findings.visible;
  if (!visible.notice.empty()) node.notices.push_back(fmt::format("on {}, {}", request.host, visible.notice));
  assign_gpus(request, visible, node);
  place_beside_gpus(request, findings, node);
  return node;
}

}  // namespace dlrun
