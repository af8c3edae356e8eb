// torchrun's way: the same command on each node, with an address at which to meet.
#include <algorithm>

#include "clusters/detectors.hpp"
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun::clusters {
namespace {

// torchrun's defaults.
constexpr int kStaticPort = 29500;
constexpr int kDynamicPort = 29400;

bool is_static(const ClusterQuery& query) { return query.rdzv_backend.empty() || query.rdzv_backend == "static"; }

Endpoint given_endpoint(const ClusterQuery& query) {
  return parse_endpoint(query.rdzv_endpoint, is_static(query) ? kStaticPort : kDynamicPort);
}

Error port_zero() { return usage_error("several nodes cannot meet at port 0; give --rdzv-endpoint=HOST:PORT"); }

// The flags leave open which node this is, or how many there are, and whoever started us knows.
bool starter_knows_more(const ClusterQuery& query) {
  const Environment& environment = query.environment;
  const bool says_all = query.nnodes && (query.node_rank || !is_static(query));
  return !says_all &&
         (has_torchrun_variables(environment) || is_under_mpirun(environment) || is_indexed_pod(environment));
}

// With several tasks on a node, any few of them would win the job's places.
bool step_has_too_many_tasks(const ClusterQuery& query) {
  const auto step = slurm::nodes_of_own_step(query.environment);
  int tasks = 0;
  for (const Node& node : step) tasks += node.rank_count;
  return tasks > query.nnodes->max && std::ssize(step) <= query.nnodes->max;
}

void add_what_slurm_knows(Rendezvous& rendezvous, const ClusterQuery& query, NodeRange nodes) {
  const Environment& environment = query.environment;
  const auto step = slurm::nodes_of_own_step(environment);
  const std::string& host = rendezvous.endpoint->host;
  if (step.size() > 1 && nodes.min > 1 && names_loopback(host) &&
      std::ranges::all_of(step, [](const Node& node) { return node.rank_count == 1; })) {
    if (lookup(environment, "SLURM_PROCID") != "0") throw Error(0, "");  // Task 0 speaks for all.
    throw usage_error(
        "the {} nodes of this step cannot meet at {}, which means each node itself; give {} in its place, or leave "
        "the address out",
        step.size(), host, step[0].host);
  }
  rendezvous.fills_slurm_step =
      !step.empty() && lookup(environment, "SLURM_STEP_NUM_TASKS") == std::to_string(nodes.max);
  if (rendezvous.fills_slurm_step && !query.node_rank && !is_static(query)) {
    // Scripts take the endpoint's host for rank 0's.
    rendezvous.place.order = is_this_machine(host) ? 0 : 1 + require_number(environment, "SLURM_PROCID");
  }
  rendezvous.lacks_srun = step.empty() && nodes.min > 1 && slurm::has_allocation(environment) &&
                          !slurm::is_in_step(environment) && !slurm::is_below_rank(environment) &&
                          std::ssize(expand_hosts(require(environment, "SLURM_JOB_NODELIST"))) >= nodes.min;
}

// Scripts export MASTER_PORT, and then name the same port in the endpoint.
void share_port_with_ranks(Rendezvous& rendezvous, const ClusterQuery& query) {
  const Environment users = without_leftovers(query.environment);
  if (user_master(query.options, users, "localhost", false).port != rendezvous.endpoint->port) return;
  // Nodes that join later must still find the coordinator there.
  const bool may_grow = query.nnodes && query.nnodes->min < query.nnodes->max && !query.options.master_port;
  (may_grow ? rendezvous.master_port_is_taken : rendezvous.ranks_take_port) = true;
}

Cluster meet_at(const Endpoint& endpoint, bool ranks_take_port, const ClusterQuery& query) {
  const NodeRange nodes = query.nnodes.value_or(NodeRange());
  Rendezvous rendezvous{.place = {.index = query.node_rank}, .endpoint = endpoint, .ranks_take_port = ranks_take_port};
  if (is_static(query)) {
    rendezvous.place.index = query.node_rank.value_or(0);
    rendezvous.role = rendezvous.place.index == 0 ? Rendezvous::Role::kCoordinator : Rendezvous::Role::kAgentOnly;
  } else if (query.is_host) {
    rendezvous.role = *query.is_host ? Rendezvous::Role::kCoordinator : Rendezvous::Role::kAgentOnly;
  } else {
    rendezvous.role = Rendezvous::Role::kFirstToListen;
  }
  // With c10d torchrun ignores node ranks, so scripts get away with giving all nodes the same.
  rendezvous.place.may_move = !is_static(query);
  if (rendezvous.place.may_move && query.node_rank >= nodes.max) rendezvous.place.index.reset();
  if (!rendezvous.place.may_move) check_node_rank(query, nodes);
  if (endpoint.port == 0) throw port_zero();
  if (!ranks_take_port) share_port_with_ranks(rendezvous, query);
  add_what_slurm_knows(rendezvous, query, nodes);
  return {.description = "started node by node, meeting at " + format_endpoint(endpoint.host, endpoint.port),
          .job_id = query.rdzv_id,
          .nodes = nodes,
          .start = rendezvous};
}

Cluster meet_at_master(const std::string& host, const ClusterQuery& query) {
  const auto port = user_master(query.options, without_leftovers(query.environment), host, false).port;
  return meet_at({host, port.value_or(kStaticPort)}, /*ranks_take_port=*/true, query);
}

}  // namespace

void check_node_rank(const ClusterQuery& query, NodeRange nodes) {
  if (query.node_rank >= nodes.max) {
    throw usage_error("--node-rank={} is outside a job of {}; node ranks run from 0 to {}", *query.node_rank,
                      counted(nodes.max, "node"), nodes.max - 1);
  }
}

void meet_at_any_given_endpoint(Rendezvous& rendezvous, const ClusterQuery& query) {
  if (query.rdzv_endpoint.empty()) return;
  rendezvous.endpoint = given_endpoint(query);
  if (rendezvous.endpoint->port == 0) throw port_zero();
  rendezvous.ranks_take_port = false;
  if (!rendezvous.master_port_is_taken) share_port_with_ranks(rendezvous, query);
}

std::optional<Cluster> detect_given_endpoint(const ClusterQuery& query) {
  if (starter_knows_more(query)) return std::nullopt;
  const bool several_nodes = query.nnodes && query.nnodes->max > 1;
  if (several_nodes && step_has_too_many_tasks(query)) return std::nullopt;
  if (!query.rdzv_endpoint.empty()) {
    const Endpoint endpoint = given_endpoint(query);
    if (several_nodes) return meet_at(endpoint, /*ranks_take_port=*/false, query);
    const bool is_in_wider_step = !query.nnodes && slurm::nodes_of_own_step(query.environment).size() > 1;
    if (is_in_wider_step && !names_loopback(endpoint.host))
      return std::nullopt;  // The step says how many nodes there are.
    // With no --nnodes, an address of another host means that the user forgot it, not that one node is meant.
    if (!query.nnodes && !is_this_machine(endpoint.host)) {
      throw usage_error("--rdzv-endpoint={} is another host, but the job has one node; give --nnodes",
                        query.rdzv_endpoint);
    }
    Cluster alone = this_machine(query);
    if (is_in_wider_step && lookup(query.environment, "SLURM_PROCID") == "0") {
      alone.notices.push_back(fmt::format(
          "with --rdzv-endpoint={}, each node of this step is a world of its own; leave it out for one world",
          query.rdzv_endpoint));
    }
    return alone;
  }
  // Without a node rank, a scheduler may yet say which node this is.
  const std::string& address = query.options.master_addr;
  if (several_nodes && query.node_rank && !address.empty() && fill_in_host(address, "") == address) {
    return meet_at_master(address, query);
  }
  return std::nullopt;
}

std::optional<Cluster> detect_node_by_node(const ClusterQuery& query) {
  if (!query.nnodes || query.nnodes->max == 1) return std::nullopt;
  const auto address = user_master(query.options, without_leftovers(query.environment), "localhost", false).address;
  if (address) return meet_at_master(*address, query);
  return query.node_rank ? std::optional(meet_at_master("127.0.0.1", query)) : std::nullopt;
}

}  // namespace dlrun::clusters
