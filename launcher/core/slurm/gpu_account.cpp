#include "dlrun/slurm/gpu_account.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::slurm {
namespace {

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

std::string advise_rank_per_gpu(const GpuRequest& request, int gpus_on_node) {
  if (request.per_task < 2) return "; leave the task count out to get a rank per GPU";
  return fmt::format(
      " unless a rank drives several; for a rank per GPU, give {} in place of --gpus-per-task and any task count",
      request.total > 0 ? fmt::format("only --gpus={}", request.total)
                        : fmt::format("--gpus-per-node={}", gpus_on_node));
}

}  // namespace

std::string value_of(const GivenOptions& given, std::string_view name) {
  const auto found = given.find(name);
  return found == given.end() ? "" : found->second.value;
}

GivenOptions typed_only(GivenOptions given) {
  std::erase_if(given, [](const auto& option) { return option.second.inherited; });
  return given;
}

void Allocation::add_request_per_socket(std::string_view tres, int sockets_per_node) {
  if (count_gpus(tres) > 0 && count_gpus(tres_per_node) == 0) {
    tres_per_node = fmt::format("gpu:{}", count_gpus(tres) * sockets_per_node);
  }
}

int Allocation::gpus() const {
  int count = 0;
  for (const auto& node : nodes) count += node.gpus;
  return count;
}

int Allocation::gpus_on(std::string_view host) const {
  const auto found = std::ranges::find(nodes, host, &AllocatedNode::host);
  return found == nodes.end() ? 0 : found->gpus;
}

GpuRequest requested_gpus(const GivenOptions& given, const std::optional<Allocation>& allocation) {
  auto request = gpus_from_options(typed_only(given));
  if (request) request->is_typed = true;
  // A step inherits --gpus-per-socket without the count of sockets.
  if (!request && !(allocation && given.contains("gpus-per-socket"))) request = gpus_from_options(given);
  if (!request)
    request = allocation ? gpus_from_tres(allocation->tres_per_node, allocation->tres_per_job) : GpuRequest();
  request->per_task =
      std::max(count_gpus(as_tres(value_of(given, "gpus-per-task"))), count_gpus(value_of(given, "tres-per-task")));
  return *request;
}

bool mentions_gpus(const GivenOptions& given) {
  return gpus_from_options(given) || !requested_gpus(given, std::nullopt).is_empty() ||
         given.contains("ntasks-per-gpu") || given.contains("ntasks-per-tres");
}

int count_gpus(std::string_view tres) {
  int count = 0;
  for (const auto& entry : gpu_entries(tres)) count += entry.count;
  return count;
}

int gpus_per_task(const Environment& environment) {
  return std::max(count_gpus(as_tres(lookup(environment, "SLURM_GPUS_PER_TASK").value_or("0"))),
                  count_gpus(lookup(environment, "SLURM_TRES_PER_TASK").value_or("")));
}

std::optional<std::pair<std::string, std::string>> users_gpu_list(const Environment& environment) {
  const int granted = parse_number(lookup(environment, "SLURM_GPUS_ON_NODE").value_or("")).value_or(0);
  for (const char* name : {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    if (!environment.contains(name)) continue;
    const std::string& list = environment.at(name);
    // Sites hide a login node's GPUs in this way too.
    if (granted > 0 && (list.empty() || list == "-1")) return std::pair{name, list};
    const auto numbers = parse_ranges(list, 1024);
    if (!numbers || numbers->empty()) continue;
    // Slurm numbers them from 0 where a cgroup hides the others, and otherwise as the node does.
    const auto nodes_own =
        lookup(environment, environment.contains("SLURM_STEP_GPUS") ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS");
    const bool is_slurms = std::ssize(*numbers) == granted && std::ranges::is_sorted(*numbers) &&
                           (numbers->back() == granted - 1 || !nodes_own || list == nodes_own ||
                            list == lookup(environment, "SLURM_JOB_GPUS"));
    if (!is_slurms) return std::pair{name, list};
  }
  return std::nullopt;
}

std::optional<std::string> compare_with_gpus(int count, std::string_view noun, int gpus, std::string_view where) {
  if (gpus == 0 || count == gpus) return std::nullopt;
  return fmt::format("{} for {} {}: {}", counted(count, noun), counted(gpus, "GPU"), where,
                     count < gpus ? counted(gpus - count, "GPU") + " will be idle" : "ranks will share GPUs");
}

std::optional<std::string> describe_mismatch(const std::vector<Node>& nodes, const GpuRequest& request,
                                             const Allocation& job) {
  // With --gpus, only the controller knows how many each node gave. A step's share of a job's is not on record.
  const bool takes_all = request.total > 0 && request.total == job.gpus();
  int world_size = 0;
  for (const Node& node : nodes) {
    world_size += node.rank_count;
    int gpus = request.per_node > 0 ? request.per_node : node.rank_count * request.per_task;
    if (takes_all && request.per_node == 0) gpus = job.gpus_on(node.host);
    const auto text = compare_with_gpus(node.rank_count, "task", gpus, "on " + node.host);
    if (text) return *text + advise_rank_per_gpu(request, gpus);
  }
  const auto text = compare_with_gpus(world_size, "task", request.per_node > 0 ? 0 : request.total, "in all");
  return text ? std::optional(*text + advise_rank_per_gpu(request, 0)) : std::nullopt;
}

std::optional<std::string> describe_surplus(const GpuRequest& request, int tasks, const Allocation& job) {
  const int taken =
      std::max({request.per_node * static_cast<int>(job.nodes.size()), request.total, request.per_task * tasks});
  if (taken >= job.gpus()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(job.nodes, {}, &AllocatedNode::gpus);
  return fmt::format(
      "the job holds {}, but this step has {} of them, so {} will be idle; to use them, give the job {} as its only "
      "GPU option",
      counted(job.gpus(), "GPU"), taken > 0 ? std::to_string(taken) : "none", counted(job.gpus() - taken, "GPU"),
      least.gpus == most.gpus ? fmt::format("--gpus-per-node={}", most.gpus) : fmt::format("--gpus={}", job.gpus()));
}

}  // namespace dlrun::slurm
