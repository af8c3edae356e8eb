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
constexpr std::array kOtherOptions{"gpus",          "gpus-per-node", "gpus-per-socket", "gpus-per-task",
                                   "tres-per-task", "gres",          "gpu-bind",        "tres-bind",
                                   "cpus-per-task", "distribution",  "overcommit"};
// Beside one of these Slurm makes up a count of tasks from the count of nodes.
constexpr std::array kShapeOptions{"hint", "threads-per-core", "cores-per-socket", "sockets-per-node"};

// Before this release --ntasks-per-gpu does not put the tasks where the GPUs are, but --gpus-per-task does.
constexpr int kTasksFollowGpusSince = 2302;

// Before this release, --tres-per-task takes "gres:gpu" for "gres/gpu".
constexpr int kSlashInTresSince = 2311;

// From this release, a new job with a GPU for each task waits for ever for whole nodes that cannot give equal parts.
constexpr int kWholeNodesMustMatchSince = 2605;

// The inherited counts that are no wish of the user's: an enclosing shell's, or what we set for the job as a whole.
std::vector<std::string> our_inherited_options(const GivenOptions& given, const std::optional<Allocation>& allocation) {
  if (!allocation || !(allocation->count_is_ours || allocation->is_in_shell_step)) return {};
  const std::map<std::string, std::string> ours{{"ntasks", std::to_string(allocation->tasks)},
                                                {"ntasks-per-node", std::to_string(allocation->tasks_per_node)},
                                                {"ntasks-per-gpu", "1"},
                                                {"ntasks-per-tres", "1"}};
  std::vector<std::string> names;
  for (const auto& [name, value] : ours) {
    const auto found = given.find(name);
    if (found == given.end() || !found->second.inherited) continue;
    const bool is_made_up = name == "ntasks" && found->second.value == std::to_string(allocation->made_up_tasks);
    if (allocation->is_in_shell_step || is_made_up || found->second.value == value) names.push_back(name);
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

// Of --nodes, or 0.
int least_nodes(const GivenOptions& given) {
  const std::string range = value_of(given, "nodes");
  return parse_number(range.substr(0, range.find_first_of("-,")), 1, 1 << 16).value_or(0);
}

bool inherits_right_count(const GivenOptions& given, const std::vector<std::string>& ours, int tasks_per_node) {
  return !ours.empty() && value_of(given, "ntasks-per-node") == std::to_string(tasks_per_node) &&
         !chooses_nodes(typed_only(given));
}

bool takes_whole_allocation(const GivenOptions& given, const Allocation& allocation, int gpus) {
  GivenOptions typed = typed_only(given);
  if (value_of(typed, "nodes") == std::to_string(allocation.nodes.size())) typed.erase("nodes");
  return allocation.gpus() == gpus && !chooses_nodes(typed);
}

// 0 if the nodes differ.
int gpus_on_each(const std::vector<AllocatedNode>& nodes) {
  const auto like_first = [&](const auto& node) { return node.gpus == nodes[0].gpus; };
  return !nodes.empty() && std::ranges::all_of(nodes, like_first) ? nodes[0].gpus : 0;
}

void set_per_node(TaskPlan& plan, int tasks) {
  plan.set.emplace_back("ntasks-per-node", std::to_string(tasks));
  plan.change = fmt::format("--ntasks-per-node={}", tasks);
}

// Only a list of one host per task gives each node its own count.
void set_like_allocation(TaskPlan& plan, const Allocation& allocation) {
  if (gpus_on_each(allocation.nodes) > 0) {
    set_per_node(plan, allocation.nodes[0].gpus);
    return;
  }
  std::vector<std::string> hosts;
  for (const auto& node : allocation.nodes) hosts.insert(hosts.end(), node.gpus, node.host);
  plan.set = {{"ntasks", std::to_string(hosts.size())}, {"distribution", "arbitrary"}, {"nodelist", join(hosts, ",")}};
  plan.change = fmt::format("--ntasks={}, each task on its GPU's node", hosts.size());
}

// With --ntasks-per-gpu, Slurm finds no place for GPUs that the nodes cannot give in equal parts.
bool splits_evenly(int gpus, const GivenOptions& given, const std::function<Candidates()>& ask_candidates) {
  const int nodes = std::max(least_nodes(given), 1);
  if (gpus % nodes != 0) return false;
  const auto known = nodes > 1 && ask_candidates ? ask_candidates().nodes : std::vector<AllocatedNode>();
  return known.empty() ||
         std::ranges::count_if(known, [&](const auto& node) { return node.gpus >= gpus / nodes; }) >= nodes;
}

void refuse_uneven_whole_nodes(const GpuRequest& gpus, const GivenOptions& given, const Candidates& candidates) {
  const int nodes = std::max(least_nodes(given), 1);
  const auto has_its_part = [&](const auto& node) { return node.gpus * nodes >= gpus.total; };
  if (!candidates.are_given_whole || gpus_on_each(candidates.nodes) > 0 || candidates.nodes.empty() ||
      std::ranges::count_if(candidates.nodes, has_its_part) >= nodes) {
    return;
  }
  throw usage_error(
      "this Slurm cannot place a task on each GPU of whole nodes that differ; get the job with salloc or sbatch "
      "first, and give --dl-framework only to the srun in it");
}

// Slurm decides how many of the GPUs each node gives, so it must also deal out the tasks.
void set_per_gpu(TaskPlan& plan, const GivenOptions& given, bool in_allocation, int release,
                 const std::function<Candidates()>& ask_candidates) {
  const GpuRequest& gpus = plan.gpus;
  plan.set.emplace_back("ntasks", std::to_string(gpus.total));
  const std::string one_gpu = gpus.type.empty() ? "1" : gpus.type + ":1";

  if (release >= kTasksFollowGpusSince && !in_allocation &&
      (gpus.several_types || splits_evenly(gpus.total, given, ask_candidates))) {
    plan.set.emplace_back("ntasks-per-gpu", "1");
  } else if (gpus.several_types) {
    throw usage_error(
        "this Slurm cannot place a task on each of several types of GPU from --gpus; ask for each type apart: "
        "srun --dl-framework=NAME -N1 --gpus-per-node=TYPE:COUNT PROGRAM : -N1 --gpus-per-node=TYPE:COUNT PROGRAM");
  } else if (release >= kTasksFollowGpusSince) {
    if (!in_allocation && release >= kWholeNodesMustMatchSince && ask_candidates)
      refuse_uneven_whole_nodes(gpus, given, ask_candidates());
    plan.set.emplace_back("tres-per-task", (release >= kSlashInTresSince ? "gres/gpu:" : "gres:gpu:") + one_gpu);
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
  if (allocation.is_in_shell_step) {
    plan.advice =
        "this job has too few CPUs for its tasks, so the ranks share them (--overcommit); start the shell with "
        "--cpus-per-gpu, and without -c";
    return;
  }
  std::string flag = tasks_per_node > 0 ? fmt::format("--ntasks-per-node={}", tasks_per_node)
                                        : fmt::format("--cpus-per-gpu={}", cpus_per_task);
  if (share > 0 && share < cpus_per_task) flag += fmt::format(" with -c{} in place of -c{}", share, cpus_per_task);
  plan.advice = fmt::format(
      "this allocation has too few CPUs for its tasks, so the ranks share them (--overcommit); add {} to sbatch "
      "or salloc",
      flag);
}

TaskPlan plan_count(const GivenOptions& given, const std::optional<Allocation>& allocation, int release,
                    int ranks_per_node, const std::function<Candidates()>& ask_candidates) {
  TaskPlan plan{.gpus = requested_gpus(given, allocation)};
  const GpuRequest& gpus = plan.gpus;
  const auto ours = our_inherited_options(given, allocation);
  if (user_gave_count(given, ours)) return plan;

  const int tasks_per_node = ranks_per_node > 0 ? ranks_per_node : gpus.per_node / std::max(gpus.per_task, 1);
  const bool counts_itself = gpus.per_task > 0 && ours.empty();  // Slurm divides --gpus by --gpus-per-task.
  const bool has_made_up_count = allocation && value_of(given, "ntasks") == std::to_string(allocation->made_up_tasks);
  if (!has_made_up_count && inherits_right_count(given, ours, tasks_per_node)) {
    overcommit_if_short(plan, given, *allocation, tasks_per_node);
    return plan;
  }
  if (tasks_per_node > 0) {
    set_per_node(plan, tasks_per_node);
    // A new job that counts no nodes would be sized for one task: Slurm has already worked that total out.
    const int nodes = gpus.per_node > 0 ? gpus.total / gpus.per_node : 0;
    const bool has_shape = std::ranges::any_of(kShapeOptions, [&](const char* name) { return given.contains(name); });
    const bool slurm_counts_nodes = gpus.per_node == 0 && gpus.total > 0;
    if (nodes > 1 || (!allocation && !counts_nodes(given) && !slurm_counts_nodes)) {
      plan.set.emplace_back("ntasks", std::to_string(std::max(nodes, 1) * tasks_per_node));
    } else if (!allocation && has_shape && least_nodes(given) > 0) {
      plan.set.emplace_back("ntasks", std::to_string(least_nodes(given) * tasks_per_node));
    }
  } else if (counts_itself && gpus.total > gpus.per_task && !allocation && release >= kTasksFollowGpusSince) {
    // These releases size the job by the quotient, but srun would start one task on each node.
    plan.set.emplace_back("ntasks", std::to_string(gpus.total / gpus.per_task));
    plan.change = "--ntasks=" + plan.set.back().second;
  } else if (gpus.total == 0 || counts_itself) {
    return plan;
  } else if (allocation && takes_whole_allocation(given, *allocation, gpus.total)) {
    set_like_allocation(plan, *allocation);
  } else {
    set_per_gpu(plan, given, allocation.has_value(), release, ask_candidates);
  }
  plan.reset = ours;
  if (allocation) overcommit_if_short(plan, given, *allocation, tasks_per_node);
  return plan;
}

// A step with a typed count that is smaller than the job may be one of several that run side by side.
bool may_take_all_gpus(const GivenOptions& given, const Allocation& allocation) {
  const GivenOptions typed = typed_only(given);
  const auto count = [&](const char* name) { return parse_number(value_of(typed, name)).value_or(0); };
  return !user_gave_count(typed, {}) || count("ntasks") >= allocation.gpus() ||
         count("ntasks-per-node") >= std::max(gpus_on_each(allocation.nodes), 2);
}

// A job that gets whole nodes holds their GPUs unasked, but Slurm gives a step only those that an option names.
// Returns that option.
std::optional<std::pair<std::string, std::string>> ask_for_held_gpus(
    const GivenOptions& given, const std::optional<Allocation>& allocation,
    const std::function<Candidates()>& ask_candidates) {
  if (mentions_gpus(given) || !requested_gpus(given, allocation).is_empty()) return std::nullopt;
  if (allocation && !may_take_all_gpus(given, *allocation)) return std::nullopt;
  Candidates whole = !allocation && ask_candidates ? ask_candidates() : Candidates();
  if (allocation) whole = {allocation->nodes, /*are_given_whole=*/true, /*are_for_a_step=*/true};
  if (!whole.are_given_whole || !whole.are_for_a_step) return std::nullopt;
  if (const int each = gpus_on_each(whole.nodes); each > 0) return std::pair{"gpus-per-node", std::to_string(each)};
  if (allocation && allocation->gpus() > 0 && takes_whole_allocation(given, *allocation, allocation->gpus())) {
    return std::pair{"gpus", std::to_string(allocation->gpus())};
  }
  return std::nullopt;
}

// Slurm would refuse such a job without naming the cause, or keep it in the queue for ever.
void refuse_too_many_cpus(const TaskPlan& plan, const GivenOptions& given,
                          const std::function<Candidates()>& ask_candidates) {
  const int cpus = parse_number(value_of(given, "cpus-per-task"), 1).value_or(1);
  if (cpus == 1 || given.contains("overcommit")) return;
  const int nodes = parse_number(value_of(given, "nodes"), 1).value_or(0);
  const auto per_node = std::ranges::find(plan.set, "ntasks-per-node", &std::pair<std::string, std::string>::first);
  int tasks = nodes > 0 ? (plan.gpus.total + nodes - 1) / nodes : 1;
  if (per_node != plan.set.end()) tasks = std::stoi(per_node->second);
  int most_cpus = 0;
  int most_per_gpu = 0;  // On a whole node, Slurm counts --cpus-per-gpu for all its GPUs.
  for (const AllocatedNode& node : ask_candidates().nodes) {
    most_cpus = std::max(most_cpus, node.cpus);
    if (node.gpus > 0 && (most_per_gpu == 0 || node.cpus / node.gpus < most_per_gpu))
      most_per_gpu = node.cpus / node.gpus;
  }
  if (tasks < 2 || most_per_gpu == 0 || most_cpus < cpus || std::int64_t{tasks} * cpus <= most_cpus) return;
  throw usage_error(
      "--cpus-per-task={0} counts for each of a node's {1} tasks, and no node has {2} CPUs; in its place, give "
      "--cpus-per-gpu={3}",
      cpus, tasks, std::int64_t{tasks} * cpus,
      std::max(std::min(cpus / (tasks * std::max(plan.gpus.per_task, 1)), most_per_gpu), 1));
}

}  // namespace

std::vector<std::string> task_option_names() {
  std::vector<std::string> names(kCountOptions.begin(), kCountOptions.end());
  names.insert(names.end(), kNodeOptions.begin(), kNodeOptions.end());
  names.insert(names.end(), kOtherOptions.begin(), kOtherOptions.end());
  names.insert(names.end(), kShapeOptions.begin(), kShapeOptions.end());
  return names;
}

TaskPlan plan_tasks(const GivenOptions& given, const std::optional<Allocation>& allocation, int release,
                    int ranks_per_node, const std::function<Candidates()>& ask_candidates) {
  const auto held = ask_for_held_gpus(given, allocation, ask_candidates);
  GivenOptions completed = given;
  if (held) completed[held->first] = {held->second, /*inherited=*/true};
  TaskPlan plan = plan_count(completed, allocation, release, ranks_per_node, ask_candidates);
  if (!allocation && ask_candidates && !plan.change.empty()) refuse_too_many_cpus(plan, completed, ask_candidates);
  if (held) {
    plan.set.insert(plan.set.begin(), *held);
    plan.added_gpus = fmt::format("--{}={}", held->first, held->second);
  }
  return plan;
}

}  // namespace dlrun::slurm
