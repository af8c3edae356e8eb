// Inside a Slurm job: whether dlrun is a rank's child, a script's or shell's command, or one of srun's tasks.
#include "clusters/slurm/slurm.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/number_set.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/user_binding.hpp"

namespace dlrun::slurm {
namespace {

// As in `srun --pty bash`, where no other task will run this command. Such a shell gives each command a process group.
bool was_typed_at_shell(const Environment& environment) {
  return environment.contains("SLURM_PTY_PORT") && FileDescriptor(::open("/dev/tty", O_RDONLY | O_CLOEXEC)) &&
         lookup(environment, "SLURM_TASK_PID") != std::to_string(::getpgrp());
}

// The masks that Slurm has given this node's tasks, if it has bound them.
std::set<std::string> task_masks(const Environment& environment) {
  const std::string list = lookup(environment, "SLURM_CPU_BIND_LIST").value_or("");
  const auto masks = split(list, ',');
  return {masks.begin(), masks.end()};
}

void check_step(const ClusterQuery& query, const std::vector<Node>& nodes, int most_tasks) {
  if (most_tasks > 1 && !query.nproc_per_node.empty() && parse_number(query.nproc_per_node) != 1) {
    throw usage_error(
        "srun has started {} tasks on a node, and with --nproc-per-node={} each would start a full set of ranks; give "
        "srun --ntasks-per-node=1 --ntasks={}, or leave --nproc-per-node out",
        most_tasks, query.nproc_per_node, nodes.size());
  }
  if (query.nnodes && (std::ssize(nodes) < query.nnodes->min || std::ssize(nodes) > query.nnodes->max)) {
    throw usage_error(
        "--nnodes does not match the {} on which srun has started dlrun; leave it out, or give --standalone for a "
        "separate run in each task",
        counted(nodes.size(), "node"));
  }
}

Cluster as_task(const ClusterQuery& query, const std::vector<Node>& nodes) {
  const Environment& environment = query.environment;
  const int task = require_number(environment, "SLURM_PROCID");
  const int node = require_number(environment, "SLURM_NODEID");
  const int most_tasks = std::ranges::max(nodes, {}, &Node::rank_count).rank_count;
  try {
    check_step(query, nodes, most_tasks);
  } catch (const Error& error) {
    if (task == 0) throw;
    ::usleep(500'000);  // Or Slurm might kill task 0 before it has said why.
    ::_exit(error.exit_code());
  }

  AgentPlace place{.host = {.name = nodes.at(node).host}, .one_rank = most_tasks > 1, .copy_stdin = true};
  place.index = place.one_rank ? task : query.node_rank.value_or(node);
  if (!place.one_rank && !query.node_rank) place.order = order_in_step(query);
  place.may_move = !place.one_rank && query.rdzv_backend == "c10d";
  place.leave_cpus = place.one_rank && task_masks(environment).size() > 1;
  const int agents = require_number(environment, "SLURM_STEP_NUM_TASKS");
  Cluster cluster{.description = fmt::format("Slurm step {}, as srun's task", step_name(environment)),
                  .job_id = query.rdzv_id.empty() ? step_name(environment) : query.rdzv_id,
                  .nodes = {agents, agents},
                  .start = Alone{place}};
  if (agents == 1) return cluster;

  if (!place.one_rank) {
    if (query.nnodes) cluster.nodes.min = query.nnodes->min;
    for (const Node& each : nodes) cluster.hosts.push_back({.name = each.host});
  }
  const int port = step_ports(query.options.port_range, require_number(environment, "SLURM_JOB_ID"),
                              require_number(environment, "SLURM_STEP_ID"), 1)[0];
  const bool is_first = node == 0 && require_number(environment, "SLURM_LOCALID") == 0;
  cluster.start =
      Rendezvous{.place = place,
                 .role = is_first ? Rendezvous::Role::kCoordinator : Rendezvous::Role::kAgentOnly,
                 .shared_console = true,
                 .fills_slurm_step = true,
                 .endpoint = Endpoint{nodes.size() == 1 ? "localhost" : reachable_name(nodes[0].host), port}};
  return cluster;
}

}  // namespace

std::vector<Node> nodes_of_own_step(const Environment& environment) {
  if (!has_allocation(environment) || is_below_rank(environment) || !is_in_step(environment) ||
      was_typed_at_shell(environment)) {
    return {};
  }
  return expand_nodes(require(environment, "SLURM_STEP_NODELIST"), require(environment, "SLURM_STEP_TASKS_PER_NODE"));
}

std::optional<int> order_in_step(const ClusterQuery& query) {
  const auto master_on = [&](const char* host) {
    return user_master(query.options, without_leftovers(query.environment), host, false).address;
  };
  const bool is_fixed = master_on("one") && master_on("one") == master_on("another");
  // A plain run follows Slurm's order in any case, and a supervised one must agree with it.
  if (is_fixed && !query.environment.contains(kHandedOver)) return std::nullopt;
  return require_number(query.environment, "SLURM_PROCID");
}

}  // namespace dlrun::slurm

namespace dlrun {

std::optional<Cluster> clusters::detect_slurm(const ClusterQuery& query) {
  const Environment& environment = query.environment;
  if (!slurm::has_allocation(environment)) return std::nullopt;
  // The other ranks are busy with the outer run.
  if (slurm::is_below_rank(environment)) return std::nullopt;
  const bool is_node_by_node = query.node_rank && query.nnodes && query.nnodes->max > 1;
  const bool in_step = slurm::is_in_step(environment);
  const std::string node_list = require(environment, in_step ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST");
  if (!in_step || slurm::was_typed_at_shell(environment)) {
    return is_node_by_node ? std::nullopt : std::optional(slurm::in_allocation(query, node_list));
  }
  const auto nodes = slurm::nodes_of_own_step(environment);
  if (is_node_by_node && std::ssize(nodes) < query.nnodes->min) return std::nullopt;  // A step for each node.
  return slurm::as_task(query, nodes);
}

std::optional<StartedTask> place_of_started_task(const ClusterQuery& query) {
  const Environment& environment = query.environment;
  if (require_number(environment, "SLURM_LOCALID") != 0) return std::nullopt;
  const int node = require_number(environment, "SLURM_NODEID");
  // After a hand-over the step has a task for each rank, and this one stands in for them all.
  const auto counts =
      lookup(environment, environment.contains(slurm::kHandedOver) ? "SLURM_STEP_TASKS_PER_NODE" : slurm::kRanksByNode);
  const Host host{.name = require(environment, "SLURMD_NODENAME"),
                  .ranks = counts ? expand_counts(*counts).at(node) : 0,
                  .ranks_are_tasks = true};
  AgentPlace place{.host = host, .index = node, .order = slurm::order_in_step(query), .copy_stdin = true};
  auto task_cpus = slurm::cpus_by_task(environment, std::max(host.ranks, 1));
  for (const auto& cpus : task_cpus) add_to(place.cpus, cpus);
  place.leave_cpus = slurm::UserBinding::from_variables(environment).cpus;
  if (place.leave_cpus) place.rank_cpus = std::move(task_cpus);
  return StartedTask{std::move(place), require_number(environment, "SLURM_STEP_NUM_NODES")};
}

}  // namespace dlrun
