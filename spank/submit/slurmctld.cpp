#include "spank/submit/slurmctld.hpp"

#include <dlfcn.h>
#include <slurm/slurm.h>
#include <slurm/slurm_errno.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/ports.hpp"

namespace dlrun::spank {
namespace {

template <typename Reply>
using Owned = std::unique_ptr<Reply, void (*)(Reply*)>;

std::string text(const char* maybe_null) { return maybe_null != nullptr ? maybe_null : ""; }

slurm_step_id_t to_slurm(const StepId& id) {
  slurm_step_id_t result{};
  result.job_id = id.job;
  result.step_id = id.step;
  result.step_het_comp = id.component.value_or(NO_VAL);
  return result;
}

// Newer releases name jobs and steps by a structure, older ones by numbers. Templates let the header decide.
template <typename Id>
int request_job(job_info_msg_t** reply, Id id) {
  if constexpr (requires { slurm_load_job(reply, id, SHOW_DETAIL); }) {
    return slurm_load_job(reply, id, SHOW_DETAIL);
  } else {
    return slurm_load_job(reply, id.job_id, SHOW_DETAIL);
  }
}

template <typename Id>
int request_steps(job_step_info_response_msg_t** reply, Id id) {
  if constexpr (requires { slurm_get_job_steps(&id, reply, SHOW_ALL); }) {
    return slurm_get_job_steps(&id, reply, SHOW_ALL);
  } else {
    return slurm_get_job_steps(0, id.job_id, id.step_id, reply, SHOW_ALL);
  }
}

template <typename Record>
std::uint32_t job_id_of(const Record& job) {
  if constexpr (requires { job.step_id.job_id; }) {
    return job.step_id.job_id;
  } else {
    return job.job_id;
  }
}

// srun has read slurm.conf already, which spares the controller a question at sites with no reserved ports.
bool site_may_reserve_ports() {
  const auto* configuration = static_cast<const slurm_conf_t*>(::dlsym(RTLD_DEFAULT, "slurm_conf"));
  return configuration == nullptr || text(configuration->mpi_params).find("ports=") != std::string::npos;
}

// One node or, given no name, all. Null where the site hides its nodes from users.
Owned<node_info_msg_t> load_nodes(std::string name) {
  node_info_msg_t* reply = nullptr;
  const int result =
      name.empty() ? slurm_load_node(0, &reply, SHOW_ALL) : slurm_load_node_single(&reply, name.data(), SHOW_ALL);
  return {result == SLURM_SUCCESS ? reply : nullptr, slurm_free_node_info_msg};
}

std::span<const node_info_t> records(const Owned<node_info_msg_t>& reply) {
  return {reply ? reply->node_array : nullptr, reply ? reply->record_count : 0};
}

// The reply holds all of an array's tasks or a heterogeneous job's components. Null for an unknown job.
Owned<job_info_msg_t> load_jobs(std::uint32_t job_id) {
  job_info_msg_t* reply = nullptr;
  if (request_job(&reply, to_slurm({job_id, NO_VAL})) != SLURM_SUCCESS && errno != ESLURM_INVALID_JOB_ID) {
    throw failure("slurmctld did not describe job {}: {}", job_id, slurm_strerror(errno));
  }
  return {reply, slurm_free_job_info_msg};
}

std::span<const slurm_job_info_t> records(const Owned<job_info_msg_t>& reply) {
  return {reply ? reply->job_array : nullptr, reply ? reply->record_count : 0};
}

Error unanswered(std::string_view question, const StepId& id) {
  return failure("slurmctld did not give {} of step {}.{}: {}", question, id.job, id.step, slurm_strerror(errno));
}

}  // namespace

int slurm_release() {
  return SLURM_VERSION_MAJOR(SLURM_VERSION_NUMBER) * 100 + SLURM_VERSION_MINOR(SLURM_VERSION_NUMBER);
}

std::optional<slurm::Allocation> load_allocation(std::uint32_t job_id) {
  const auto reply = load_jobs(job_id);
  for (const auto& job : records(reply)) {
    if (job_id_of(job) != job_id || text(job.nodes).empty()) continue;
    slurm::Allocation allocation{.tres_per_node = text(job.tres_per_node),
                                 .tres_per_job = text(job.tres_per_job),
                                 .tasks = static_cast<int>(job.num_tasks),
                                 .tasks_per_node = job.ntasks_per_node};
    allocation.add_request_per_socket(text(job.tres_per_socket),
                                      job.sockets_per_node < NO_VAL16 ? job.sockets_per_node : 1);
    const auto hosts = expand_hosts(job.nodes);
    for (const int factor : {job.sockets_per_node, job.cores_per_socket, job.threads_per_core}) {
      if (factor == 0 || factor >= NO_VAL16) continue;
      allocation.made_up_tasks = std::max(allocation.made_up_tasks, static_cast<int>(hosts.size())) * factor;
    }
    for (std::size_t i = 0; i < hosts.size(); ++i) {
      const int gpus = i < job.gres_detail_cnt ? slurm::count_gpus(text(job.gres_detail_str[i])) : 0;
      allocation.nodes.push_back({hosts[i], static_cast<int>(job.num_cpus / hosts.size()), gpus});
    }
    return allocation;
  }
  return std::nullopt;
}

std::map<int, std::uint32_t> load_component_jobs(std::uint32_t job_id) {
  auto reply = load_jobs(job_id);
  const std::uint32_t leader = records(reply).empty() ? 0 : records(reply).front().het_job_id;
  if (leader == 0) return {};
  if (leader != job_id) reply = load_jobs(leader);
  std::map<int, std::uint32_t> jobs;
  for (const auto& job : records(reply)) jobs[static_cast<int>(job.het_job_offset)] = job_id_of(job);
  return jobs;
}

RankAssignment load_step_layout(const StepId& id) {
  slurm_step_id_t step = to_slurm(id);
  const Owned<slurm_step_layout_t> layout(slurm_job_step_layout_get(&step), slurm_job_step_layout_free);
  if (!layout) throw unanswered("the layout", id);
  const auto hosts = expand_hosts(layout->node_list);
  std::map<std::uint32_t, std::uint32_t> node_by_task;
  for (std::uint32_t node = 0; node < layout->node_cnt; ++node) {
    for (const std::uint32_t task : std::span(layout->tids[node], layout->tasks[node])) node_by_task[task] = node;
  }
  std::vector<RankBlock> blocks;
  for (const auto& [task, node] : node_by_task) {
    const std::string& host = hosts.at(node);
    if (blocks.empty() || blocks.back().host != host) blocks.push_back({.host = host, .node_key = host});
    ++blocks.back().rank_count;
  }
  return assign_ranks(blocks);
}

std::vector<int> load_reserved_ports(const StepId& id) {
  if (!site_may_reserve_ports()) return {};
  job_step_info_response_msg_t* reply = nullptr;
  if (request_steps(&reply, to_slurm(id)) != SLURM_SUCCESS) throw unanswered("the reserved ports", id);
  const Owned<job_step_info_response_msg_t> owner(reply, slurm_free_job_step_info_response_msg);
  for (const auto& step : std::span(reply->job_steps, reply->job_step_count)) {
    if (step.step_id.job_id != id.job || step.step_id.step_het_comp != id.component.value_or(NO_VAL)) continue;
    return parse_ranges(text(step.resv_ports), kMaxPort).value_or(std::vector<int>());
  }
  return {};
}

std::map<std::string, std::string> load_node_addrs(std::string name) {
  const auto reply = load_nodes(std::move(name));
  std::map<std::string, std::string> addrs;
  for (const auto& node : records(reply)) addrs[text(node.name)] = text(node.node_addr);
  return addrs;
}

std::vector<slurm::AllocatedNode> load_configured_nodes(const std::vector<std::string>& hosts) {
  const auto reply = load_nodes(hosts.size() == 1 ? hosts[0] : "");
  const std::set<std::string> wanted(hosts.begin(), hosts.end());
  std::vector<slurm::AllocatedNode> nodes;
  for (const auto& node : records(reply)) {
    if (wanted.empty() || wanted.contains(text(node.name)))
      nodes.push_back({text(node.name), node.cpus, slurm::count_gpus(text(node.gres))});
  }
  return nodes;
}

Partitions load_partitions(std::string_view names) {
  partition_info_msg_t* reply = nullptr;
  if (slurm_load_partitions(0, &reply, SHOW_ALL) != SLURM_SUCCESS) return {};
  const Owned<partition_info_msg_t> owner(reply, slurm_free_partition_info_msg);
  Partitions partitions;
  for (const auto& partition : std::span(reply->partition_array, reply->record_count)) {
    const bool is_chosen = names.empty() ? (partition.flags & PART_FLAG_DEFAULT) != 0
                                         : std::ranges::count(split(names, ','), text(partition.name)) > 0;
    if (!is_chosen || text(partition.nodes).empty()) continue;
    // Slurm keeps OverSubscribe=EXCLUSIVE as a limit of no other job.
    partitions.are_exclusive = partition.max_share == 0 && (partitions.hosts.empty() || partitions.are_exclusive);
    std::ranges::move(expand_hosts(partition.nodes), std::back_inserter(partitions.hosts));
  }
  return partitions;
}

}  // namespace dlrun::spank
