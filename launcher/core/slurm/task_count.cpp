#include "dlrun/slurm/task_count.hpp"

#include <algorithm>
#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::slurm {
namespace {

constexpr std::array kCountOptions{"ntasks",          "ntasks-per-node",   "ntasks-per-gpu",
                                   "ntasks-per-tres", "ntasks-per-socket", "multi-prog"};
constexpr std::array kNodeOptions{"nodes", "nodelist", "nodefile", "exclude", "relative"};
constexpr std::array kOtherOptions{
    "gpus", "gpus-per-node", "gpus-per-socket", "sockets-per-node", "gpus-per-task", "tres-per-task",
    "gres", "gpu-bind",      "tres-bind",       "cpus-per-task",    "distribution",  "overcommit"};

// Before this release --ntasks-per-gpu does not put the tasks where the GPUs are, but --gpus-per-task does.
constexpr int kTasksFollowGpusSince = 2302;

struct GpuEntry {
  std::string_view type;
  int count = 1;
};

// "a100:4", "4", "a100" or "".
GpuEntry parse_entry(std::string_view text) {
  const auto colon = text.find_last_of(":=");
  const auto count = parse_number(text.substr(colon + 1), 0, 1 << 24);
  if (!count) return {text, 1};
  return {colon == std::string_view::npos ? "" : text.substr(0, colon), *count};
}

std::vector<GpuEntry> gpu_entries(std::string_view tres) {
  std::vector<GpuEntry> entries;
  for (std::string_view item : split(tres, ',')) {
    item = item.substr(0, item.find('('));
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.remove_prefix(5);
    if (item == "gpu") entries.emplace_back();
    if (item.starts_with("gpu:") || item.starts_with("gpu=")) entries.push_back(parse_entry(item.substr(4)));
  }
  return entries;
}

// The --gpus options leave the resource's name out.
std::string as_tres(std::string_view gpu_option) {
  std::vector<std::string> items;
  for (const auto item : split(gpu_option, ',')) items.push_back("gpu:" + std::string(item));
  return join(items, ",");
}

std::string value_of(const GivenOptions& given, std::string_view name) {
  const auto found = given.find(name);
  return found == given.end() ? "" : found->second.value;
}

GivenOptions typed_only(GivenOptions given) {
  std::erase_if(given, [](const auto& option) { return option.second.inherited; });
  return given;
}

GpuRequest gpus_from_tres(std::string_view per_node, std::string_view per_job) {
  const auto entries = gpu_entries(per_job);
  return {.per_node = count_gpus(per_node),
          .total = count_gpus(per_job),
          .type = entries.size() == 1 ? std::string(entries[0].type) : "",
          .several_types = entries.size() > 1};
}

// Nothing if the options are silent on GPUs, which differs from asking for none.
std::optional<GpuRequest> gpus_from_options(const GivenOptions& given) {
  std::string per_node = value_of(given, "gres");
  if (per_node == "none") per_node = "gpu:0";
  if (given.contains("gpus-per-node")) per_node = as_tres(value_of(given, "gpus-per-node"));
  if (gpu_entries(per_node).empty() && !given.contains("gpus") && !given.contains("gpus-per-socket")) {
    return std::nullopt;
  }
  GpuRequest request = gpus_from_tres(per_node, as_tres(value_of(given, "gpus")));
  if (request.per_node == 0) {
    request.per_node = count_gpus(as_tres(value_of(given, "gpus-per-socket"))) *
                       parse_number(value_of(given, "sockets-per-node"), 1, 64).value_or(0);
  }
  return request;
}

GpuRequest requested_gpus(const GivenOptions& given, const std::optional<Allocation>& allocation) {
  auto request = gpus_from_options(typed_only(given));
  if (!request) request = gpus_from_options(given);
  if (!request)
    request = allocation ? gpus_from_tres(allocation->tres_per_node, allocation->tres_per_job) : GpuRequest();
  request->per_task =
      std::max(count_gpus(as_tres(value_of(given, "gpus-per-task"))), count_gpus(value_of(given, "tres-per-task")));
  return *request;
}

// The inherited options that only repeat what we set for the job as a whole.
std::vector<std::string> our_inherited_options(const GivenOptions& given, const std::optional<Allocation>& allocation) {
  if (!allocation || !allocation->count_is_ours) return {};
  const std::map<std::string, std::string> ours{{"ntasks", std::to_string(allocation->tasks)},
                                                {"ntasks-per-node", std::to_string(allocation->tasks_per_node)},
                                                {"ntasks-per-gpu", "1"},
                                                {"ntasks-per-tres", "1"}};
  std::vector<std::string> names;
  for (const auto& [name, value] : ours) {
    const auto found = given.find(name);
    if (found != given.end() && found->second.inherited && found->second.value == value) names.push_back(name);
  }
  return names;
}

bool user_gave_count(const GivenOptions& given, const std::vector<std::string>& ours) {
  const auto users = [&](const char* name) {
    return given.contains(name) && std::find(ours.begin(), ours.end(), name) == ours.end();
  };
  // A host file, which means an arbitrary distribution, lists one host per task.
  return std::any_of(kCountOptions.begin(), kCountOptions.end(), users) ||
         value_of(given, "distribution").starts_with("arbitrary");
}

bool chooses_nodes(const GivenOptions& typed) {
  return std::any_of(kNodeOptions.begin(), kNodeOptions.end(), [&](const char* name) { return typed.contains(name); });
}

bool counts_nodes(const GivenOptions& given) {
  return given.contains("nodes") || given.contains("nodelist") || given.contains("nodefile");
}

bool inherits_right_count(const GivenOptions& given, const std::vector<std::string>& ours, int tasks_per_node) {
  return !ours.empty() && value_of(given, "ntasks-per-node") == std::to_string(tasks_per_node) &&
         !chooses_nodes(typed_only(given));
}

bool takes_whole_allocation(const GivenOptions& given, const Allocation& allocation, int gpus) {
  GivenOptions typed = typed_only(given);
  if (value_of(typed, "nodes") == std::to_string(allocation.nodes.size())) typed.erase("nodes");
  int held = 0;
  for (const auto& node : allocation.nodes) held += node.gpus;
  return held == gpus && !chooses_nodes(typed);
}

void set_per_node(TaskPlan& plan, int tasks) {
  plan.set.emplace_back("ntasks-per-node", std::to_string(tasks));
  plan.change = fmt::format("--ntasks-per-node={}", tasks);
}

// Only a list of one host per task gives each node its own count.
void set_like_allocation(TaskPlan& plan, const Allocation& allocation) {
  const auto like_first = [&](const auto& node) { return node.gpus == allocation.nodes[0].gpus; };
  if (std::all_of(allocation.nodes.begin(), allocation.nodes.end(), like_first)) {
    set_per_node(plan, allocation.nodes[0].gpus);
    return;
  }
  std::vector<std::string> hosts;
  for (const auto& node : allocation.nodes) hosts.insert(hosts.end(), node.gpus, node.host);
  plan.set = {{"ntasks", std::to_string(hosts.size())}, {"distribution", "arbitrary"}, {"nodelist", join(hosts, ",")}};
  plan.change = fmt::format("--ntasks={}, each task on its GPU's node", hosts.size());
}

// Slurm decides how many of the GPUs each node gives, so it must also deal out the tasks.
void set_per_gpu(TaskPlan& plan, const GivenOptions& given, bool in_allocation, int release) {
  const GpuRequest& gpus = plan.gpus;
  plan.set.emplace_back("ntasks", std::to_string(gpus.total));
  const std::string one_gpu = gpus.type.empty() ? "1" : gpus.type + ":1";
  if (release >= kTasksFollowGpusSince && !in_allocation) {
    plan.set.emplace_back("ntasks-per-gpu", "1");
  } else if (gpus.several_types) {
    throw usage_error(
        "this Slurm cannot place a task on each of several types of GPU from --gpus; ask for each type apart: "
        "srun --dl-framework=NAME -N1 --gpus-per-node=TYPE:COUNT PROGRAM : -N1 --gpus-per-node=TYPE:COUNT PROGRAM");
  } else if (release >= kTasksFollowGpusSince) {
    plan.set.emplace_back("tres-per-task", "gres/gpu:" + one_gpu);
  } else {
    plan.set.emplace_back("gpus-per-task", one_gpu);
  }
  // Each of those would otherwise hide a node's other GPUs from the task.
  if (!given.contains("gpu-bind") && !given.contains("tres-bind")) plan.set.emplace_back("gpu-bind", "none");
  std::vector<std::string> flags;
  for (const auto& [name, value] : plan.set) flags.push_back(fmt::format("--{}={}", name, value));
  plan.change = join(flags, " ");
}

// `tasks_on` gives a node's tasks, or 0 where Slurm will decide.
template <typename TasksOn>
bool has_cpus_for(const Allocation& allocation, int cpus_per_task, int total_tasks, TasksOn tasks_on) {
  int room = 0;
  for (const auto& node : allocation.nodes) {
    if (node.cpus / cpus_per_task < tasks_on(node)) return false;
    room += std::min(node.cpus / cpus_per_task, node.gpus);
  }
  return room >= total_tasks;
}

void overcommit_if_short(TaskPlan& plan, const GivenOptions& given, const Allocation& allocation, int tasks_per_node) {
  const int cpus_per_task = parse_number(value_of(given, "cpus-per-task"), 1).value_or(1);
  const auto tasks_on = [&](const AllocatedNode& node) {
    return tasks_per_node == plan.gpus.per_node ? std::min(tasks_per_node, node.gpus) : tasks_per_node;
  };
  const int total_tasks = tasks_per_node > 0 ? 0 : plan.gpus.total;
  if (given.contains("overcommit") || has_cpus_for(allocation, cpus_per_task, total_tasks, tasks_on)) return;
  plan.set.emplace_back("overcommit", "");
  // A script written for torchrun gives its one task all the node's CPUs.
  const int share = tasks_per_node > 0 ? allocation.nodes.at(0).cpus / tasks_per_node : 0;
  std::string flag = tasks_per_node > 0 ? fmt::format("--ntasks-per-node={}", tasks_per_node)
                                        : fmt::format("--cpus-per-gpu={}", cpus_per_task);
  if (share > 0 && share < cpus_per_task) flag += fmt::format(" with -c{} in place of -c{}", share, cpus_per_task);
  plan.advice = fmt::format(
      "this allocation has too few CPUs for its tasks, so the ranks share them (--overcommit); add {} to sbatch "
      "or salloc",
      flag);
}

}  // namespace

std::vector<std::string> task_option_names() {
  std::vector<std::string> names(kCountOptions.begin(), kCountOptions.end());
  names.insert(names.end(), kNodeOptions.begin(), kNodeOptions.end());
  names.insert(names.end(), kOtherOptions.begin(), kOtherOptions.end());
  return names;
}

TaskPlan plan_tasks(const GivenOptions& given, const std::optional<Allocation>& allocation, int release,
                    int ranks_per_node) {
  TaskPlan plan{.gpus = requested_gpus(given, allocation)};
  const GpuRequest& gpus = plan.gpus;
  const auto ours = our_inherited_options(given, allocation);
  if (user_gave_count(given, ours)) return plan;

  const int tasks_per_node = ranks_per_node > 0 ? ranks_per_node : gpus.per_node / std::max(gpus.per_task, 1);
  const bool counts_itself = gpus.per_task > 0 && ours.empty();  // Slurm divides --gpus by --gpus-per-task.
  if (inherits_right_count(given, ours, tasks_per_node)) {
    overcommit_if_short(plan, given, *allocation, tasks_per_node);
    return plan;
  }
  if (tasks_per_node > 0) {
    set_per_node(plan, tasks_per_node);
    // A new job that counts no nodes would be sized for one task: Slurm has already worked that total out.
    const int nodes = gpus.per_node > 0 ? gpus.total / gpus.per_node : 0;
    const bool slurm_counts_nodes = gpus.per_node == 0 && gpus.total > 0;
    if (nodes > 1 || (!allocation && !counts_nodes(given) && !slurm_counts_nodes)) {
      plan.set.emplace_back("ntasks", std::to_string(std::max(nodes, 1) * tasks_per_node));
    }
  } else if (gpus.total == 0 || counts_itself) {
    return plan;
  } else if (allocation && takes_whole_allocation(given, *allocation, gpus.total)) {
    set_like_allocation(plan, *allocation);
  } else {
    set_per_gpu(plan, given, allocation.has_value(), release);
  }
  plan.reset = ours;
  if (allocation) overcommit_if_short(plan, given, *allocation, tasks_per_node);
  return plan;
}

int count_gpus(std::string_view tres) {
  int count = 0;
  for (const auto& entry : gpu_entries(tres)) count += entry.count;
  return count;
}

std::optional<std::string> describe_mismatch(const std::vector<Node>& nodes, const GpuRequest& request,
                                             const std::map<std::string, int>& gpus) {
  const int per_task = std::max(request.per_task, 1);
  const auto describe = [&](int ranks, int held, const std::string& where) -> std::optional<std::string> {
    const int used = ranks * per_task;
    if (held == 0 || used == held) return std::nullopt;
    const std::string effect = used < held ? counted(held - used, "GPU") + " will be idle" : "ranks will share GPUs";
    return fmt::format("{} for {} {}: {}; leave the task count out to get a rank per GPU", counted(ranks, "task"),
                       counted(held, "GPU"), where, effect);
  };
  int world_size = 0;
  for (const auto& node : nodes) {
    world_size += node.rank_count;
    const auto known = gpus.find(node.host);
    const int held = known == gpus.end() ? request.per_node : known->second;
    if (auto text = describe(node.rank_count, held, "on " + node.host)) return text;
  }
  return describe(world_size, request.per_node > 0 ? 0 : request.total, "in all");
}

}  // namespace dlrun::slurm
