// One task's part of a node's plan. Every task of the node works out the same plan, and picks its own place in it.
#include "dlrun/placement/plan_task.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "dlrun/placement/plan_node.hpp"

namespace dlrun {
namespace {

// Slurm numbers a task's GPUs anew, so only an address finds one among the step's.
std::optional<int> index_in_step(const VisibleGpus& step, const VisibleGpu& gpu) {
  const auto found = std::find_if(step.gpus.begin(), step.gpus.end(), [&](const VisibleGpu& other) {
    return !gpu.pci.empty() && other.pci == gpu.pci && (!gpu.is_mig() || other.name == gpu.name);
  });
  return found == step.gpus.end() ? std::nullopt : std::optional(static_cast<int>(found - step.gpus.begin()));
}

// The step's GPUs in runs of the task's size, as if each run had a rank.
NodePlacement runs_of(const VisibleGpus& step, std::size_t size) {
  NodePlacement node{.ranks = std::vector<Placement>(step.gpus.size() / size)};
  for (std::size_t i = 0; i < node.ranks.size() * size; ++i) {
    node.ranks[i / size].gpus.push_back({static_cast<int>(i), step.gpus[i].pci});
  }
  return node;
}

// The run that is exactly the task's GPUs. Where no address is known, one run is as good as another.
std::optional<std::size_t> run_of(const Placement& task, const NodePlacement& runs, int local_rank) {
  if (task.gpu_addresses().empty()) return local_rank;
  const auto is_same = [](const Gpu& a, const Gpu& b) { return a.index == b.index && a.pci == b.pci; };
  for (std::size_t i = 0; i < runs.ranks.size(); ++i) {
    const auto& gpus = runs.ranks[i].gpus;
    if (std::is_permutation(gpus.begin(), gpus.end(), task.gpus.begin(), is_same)) return i;
  }
  return std::nullopt;
}

// No task knows the others' GPUs, so each run keeps a share of the cores, whether or not a task has it.
std::string describe_idle_runs(const NodeRequest& request, int rank_count, std::size_t gpu_count) {
  return fall_back(request.options,
                   fmt::format("the {} on {} see only some of the step's {}, so the cores beside the others stay idle",
                               counted(rank_count, "task"), request.host, counted(gpu_count, "GPU")),
                   "ask only for the GPUs that the tasks use");
}

NodePlacement plan_isolated_task(const NodeRequest& request, NodeFindings& findings, const VisibleGpus& seen,
                                 int local_rank, int rank_count) {
  const VisibleGpus& step = findings.visible;
  Placement task{.visibility = seen.corrections};
  for (const VisibleGpu& gpu : seen.gpus) {
    const auto guess = (local_rank * seen.gpus.size() + task.gpus.size()) % step.gpus.size();
    task.gpus.push_back({index_in_step(step, gpu).value_or(guess), gpu.pci});
  }
  NodePlacement node = seen.gpus.empty() ? NodePlacement() : runs_of(step, seen.gpus.size());
  const bool is_unshared = rank_count <= std::ssize(node.ranks);
  // Tasks that see the same few GPUs still need their local ranks to choose among them.
  task.sees_only_its_gpus = is_unshared || seen.gpus.size() == 1;

  if (!task.sees_only_its_gpus && !seen.gpus.empty() && rank_count > std::ssize(seen.gpus)) {
    node.notices.push_back(
        fmt::format("the {} on {} share GPUs and see {} each, so cuda:LOCAL_RANK does not exist in all of them; give "
                    "--gpu-bind=none, which still binds each rank beside its GPU",
                    counted(rank_count, "task"), request.host, seen.gpus.size()));
  }
  if (!seen.notice.empty()) node.notices.push_back(fmt::format("on {}, {}", request.host, seen.notice));

  auto run = is_unshared ? run_of(task, node, local_rank) : std::nullopt;
  if (rank_count == 1) {
    node.ranks.resize(1);
    run = 0;
  } else if (run && rank_count < std::ssize(node.ranks) && !findings.cpus.empty()) {
    node.notices.push_back(describe_idle_runs(request, rank_count, step.gpus.size()));
  } else if (!run) {
    node.ranks.resize(1);
    run = 0;
    if (!std::exchange(findings.cpus, {}).empty()) {
      node.notices.push_back(
          fall_back(request.options,
                    fmt::format("tasks on {} share or interleave their GPUs, so they keep Slurm's CPUs", request.host),
                    "give --gpu-bind=none to have them bound"));
    }
  }
  node.ranks[*run] = task;
  place_beside_gpus(request, findings, node);
  return {{node.ranks[*run]}, node.notices};
}

}  // namespace

NodePlacement plan_task(const NodeRequest& request, NodeFindings findings, const VisibleGpus& seen, int local_rank,
                        int rank_count) {
  if (seen.gpus.size() < findings.visible.gpus.size()) {
    return plan_isolated_task(request, findings, seen, local_rank, rank_count);
  }
  findings.visible = seen;
  const NodePlacement node = plan_node(request, findings, rank_count);
  return {{node.ranks.at(local_rank)}, node.notices};
}

// Under cgroup v2 the visibility variable counts among the step's device files, while slurmstepd can open the job's.
// Slurm's own numbers then tell which they are. They count the node's GPUs by address where Slurm has detected them,
// and otherwise as gres.conf lists their files, which is by minor. The reading that fits the job's GPUs is taken.
VisibleGpus step_gpus(const GpuInventory& inventory, const Environment& environment) {
  VisibleGpus visible = visible_gpus(inventory, environment);
  const std::string numbers = lookup(environment, "SLURM_STEP_GPUS").value_or("");
  if (numbers.empty() && visibility_variables(environment).empty()) return {};  // As with --gres=none.
  const auto permitted = permitted_gpus(inventory);
  if (permitted.size() <= visible.gpus.size() || numbers == lookup(environment, visible.variable)) return visible;
  const auto indexes = parse_ranges(numbers, 1024).value_or(std::vector<int>());
  const auto by_address = [&](const InstalledGpu& gpu, int index) {
    return index < std::ssize(inventory.gpus) && inventory.gpus[index].device_file == gpu.device_file;
  };
  const auto by_minor = [](const InstalledGpu& gpu, int index) {
    return gpu.device_file.ends_with(fmt::format("/nvidia{}", index));
  };
  const auto select = [&](const auto& has_index) {
    std::vector<InstalledGpu> gpus = permitted;
    std::erase_if(gpus, [&](const InstalledGpu& gpu) {
      return std::ranges::none_of(indexes, [&](int index) { return has_index(gpu, index); });
    });
    return gpus;
  };
  for (const auto& gpus : {select(by_address), select(by_minor)}) {
    if (gpus.size() != visible.gpus.size()) continue;
    return visible_gpus({.amd = inventory.amd, .gpus = gpus, .pci_by_name = inventory.pci_by_name}, environment);
  }
  return visible;
}

}  // namespace dlrun
