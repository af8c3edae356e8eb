#include "cli/predicted_nodes.hpp"

#include <map>
#include <tuple>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/affinity.hpp"
#include "supervise/launch/local_ranks.hpp"

namespace dlrun {
namespace {

std::vector<PredictedNode> predict_places(const Cluster& cluster) {
  if (cluster.nodes.max == 0)
    throw usage_error("the nodes are not known before Slurm allocates them; run this inside salloc");
  std::optional<int> own = 0;
  AgentPlace own_place;
  if (const auto* alone = std::get_if<Alone>(&cluster.start)) own_place = alone->place;
  if (const auto* fan_out = std::get_if<FanOut>(&cluster.start)) own = fan_out->own_node;
  if (const auto* rendezvous = std::get_if<Rendezvous>(&cluster.start)) {
    if (rendezvous->place.one_rank)
      throw usage_error("this process is only one rank; run --dry-run once, without its starter");
    own_place = rendezvous->place;
    own = own_place.index.value_or(0);
  }
  apply_placement({.cpus = own_place.cpus});
  const std::string own_name = local_host_name();
  std::vector<PredictedNode> nodes(cluster.nodes.max);
  for (int i = 0; i < cluster.nodes.max; ++i) {
    if (i == own) nodes[i].place = own_place;
    nodes[i].place.index = i;
    nodes[i].place.order.reset();
    Host& host = nodes[i].place.host;
    if (i < std::ssize(cluster.hosts)) host = cluster.hosts[i];
    if (host.name.empty()) host.name = i == own ? own_name : fmt::format("node{}", i);
    nodes[i].is_here = i == own || host.name == own_name || names_loopback(host.name);
  }
  return nodes;
}

// Fills in how the coordinator and each member would see each other. Nodes that someone else starts have their
// coordinator on the first of them. Otherwise it is this process.
void predict_connections(std::vector<PredictedNode>& nodes, const Cluster& cluster) {
  const auto* rendezvous = std::get_if<Rendezvous>(&cluster.start);
  const bool all_are_here =
      rendezvous != nullptr &&
      (rendezvous->on_one_host || (rendezvous->endpoint && names_loopback(rendezvous->endpoint->host)));
  const bool coordinator_is_here = rendezvous == nullptr || nodes[0].is_here;
  std::string coordinator = coordinator_is_here ? "" : nodes[0].member.hello.host;
  for (PredictedNode& node : nodes) {
    const bool is_beside_coordinator = coordinator_is_here ? node.is_here : &node == nodes.data();
    if (all_are_here || is_beside_coordinator) continue;
    const std::string& host = node.member.hello.host;
    if (coordinator.empty()) {
      const auto route = choose_interface({}, host, {host});
      coordinator = route ? route->address.text() : local_host_name();
    }
    node.member.address = host;
    node.member.coordinator_address = coordinator;
  }
}

std::map<std::string, int> ask_slurm_for_gpus(const Launch& launch, const Cluster& cluster) {
  const Environment& environment = launch.environment();
  if (!slurm::has_allocation(environment) || std::holds_alternative<Alone>(cluster.start)) return {};
  if (!launch.options().topology.empty() || parse_number(launch.query.nproc_per_node)) return {};
  try {
    return slurm::ask_job_gpus(require(environment, "SLURM_JOB_ID"));
  } catch (const Error&) {
    return {};  // The dry run then says that it guesses.
  }
}

}  // namespace

std::vector<PredictedNode> predict_nodes(const Launch& launch, const Cluster& cluster) {
  std::vector<PredictedNode> nodes = predict_places(cluster);
  const std::map<std::string, int> gpus_by_host = ask_slurm_for_gpus(launch, cluster);
  std::map<std::tuple<int, int, std::optional<int>>, int>
      counts;  // Reading the machine once for each node would take minutes.
  for (auto& [place, is_here, gpus, member] : nodes) {
    if (!is_here && gpus_by_host.contains(place.host.name)) gpus = gpus_by_host.at(place.host.name);
    const auto [count, is_new] = counts.try_emplace({place.host.ranks, place.host.cpu_slots, gpus});
    if (is_new) count->second = count_ranks(launch, place, gpus).ranks;
    member.hello = make_hello(launch, place, cluster.job_id, cluster.nodes, count->second);
    // A node that someone else starts has a command line of its own.
    if (!is_here && std::holds_alternative<Rendezvous>(cluster.start)) member.hello.address.clear();
    if (is_here) member.hello.address = own_chosen_address(launch, member.hello.host);
  }
  predict_connections(nodes, cluster);
  return nodes;
}

}  // namespace dlrun
