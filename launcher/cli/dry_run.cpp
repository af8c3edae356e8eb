#include "cli/dry_run.hpp"

#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"
#include "dlrun/placement/affinity.hpp"
#include "dlrun/placement/read_node.hpp"
#include "supervise/coordinator/roster.hpp"
#include "supervise/launch/local_ranks.hpp"

namespace dlrun {
namespace {

constexpr int kFormatVersion = 1;

struct ForeseenNode {
  AgentPlace place;
  bool is_here = false;
};

// A node that we know nothing about is taken to be like this one.
std::vector<ForeseenNode> foresee_nodes(const Cluster& cluster) {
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
  std::vector<ForeseenNode> nodes(cluster.nodes.max);
  for (int i = 0; i < cluster.nodes.max; ++i) {
    if (i == own) nodes[i].place = own_place;
    Host& host = nodes[i].place.host;
    if (i < std::ssize(cluster.hosts)) host = cluster.hosts[i];
    if (host.name.empty()) host.name = i == own ? local_host_name() : fmt::format("node{}", i);
    nodes[i].is_here = i == own || host.name == local_host_name();
  }
  return nodes;
}

Master foresee_master(const Launch& launch, const Cluster& cluster, const std::string& first_host) {
  const bool is_alone = cluster.nodes.max == 1;
  const auto fixed = user_master(launch.options(), without_leftovers(launch.environment()), first_host, false);
  const auto* rendezvous = std::get_if<Rendezvous>(&cluster.start);
  const bool has_endpoint = rendezvous != nullptr && rendezvous->endpoint;
  const std::string derived = has_endpoint ? rendezvous->endpoint->host : first_host;
  return {fixed.address.value_or(is_alone && std::holds_alternative<Alone>(cluster.start) ? "127.0.0.1" : derived),
          has_endpoint && rendezvous->ranks_take_port ? rendezvous->endpoint->port : fixed.port.value_or(0)};
}

void say_if_counts_are_guessed(const Launch& launch, const std::vector<ForeseenNode>& nodes) {
  const auto is_guessed = [](const ForeseenNode& node) { return !node.is_here && node.place.host.ranks == 0; };
  if (!launch.query.nproc_per_node.empty() || !launch.options().topology.empty()) return;
  if (std::ranges::none_of(nodes, is_guessed)) return;
  say("taking the other nodes to have as many GPUs as this one; --nproc-per-node or --topology says otherwise");
}

Json describe_rank(const Job& job, const PlannedRank& planned, bool is_placed) {
  const Placement& placement = planned.plan.placement;
  Json::Array gpus;
  for (const Gpu& gpu : placement.gpus) {
    gpus.emplace_back(Json::Object{{"index", gpu.index}, {"pci", gpu.pci.empty() ? Json() : Json(gpu.pci)}});
  }
  const auto if_placed = [&](const Json& value) { return is_placed ? value : Json(); };
  Environment variables = planned.plan.set;
  if (job.master.port == 0) variables.erase("MASTER_PORT");
  return Json::Object{{"rank", planned.rank.global},
                      {"local_rank", planned.rank.local},
                      {"node_rank", planned.rank.node},
                      {"host", job.nodes.at(planned.rank.node).host},
                      {"role", planned.plan.set.at("DL_ROLE")},
                      {"gpus", if_placed(gpus)},
                      {"cpus", if_placed(to_json(placement.cpus))},
                      {"numa", if_placed(to_json(placement.numa))},
                      {"nics", if_placed(to_json(placement.nics))},
                      {"argv", to_json(planned.plan.argv)},
                      {"env", to_json(variables)}};
}

}  // namespace

std::string describe_plan(const Launch& launch, const Cluster& cluster) {
  auto foreseen = foresee_nodes(cluster);
  const int spares = launch.options().spares;
  if (spares >= std::ssize(foreseen)) throw too_many_spares(launch.options(), static_cast<int>(foreseen.size()));
  foreseen.resize(foreseen.size() - spares);
  std::vector<Node> nodes;
  std::map<std::pair<int, int>, int> counts;  // Reading the machine once for each node would take minutes.
  for (const auto& [place, is_here] : foreseen) {
    const auto [count, is_new] = counts.try_emplace({place.host.ranks, place.host.cpu_slots});
    if (is_new) count->second = count_ranks(launch, place).ranks;
    nodes.push_back({place.host.name, count->second});
  }
  const FrameworkNeeds needs = framework_needs(launch.options());
  nodes[0].rank_count += needs.extra_on_first_node;
  const auto [hosts, rank_counts] = fold_nodes(nodes);
  const Master master = foresee_master(launch, cluster, nodes[0].host);
  const std::string run_id = cluster.job_id.empty() ? "dry-run" : cluster.job_id;
  Start order{run_id, run_id, hosts, rank_counts, master.address, master.port};
  if (needs.lists_peers) {  // Only a run finds addresses and ports.
    order.addresses = hosts;
    for (const Node& node : nodes) order.ports.resize(order.ports.size() + node.rank_count);
  }
  const Job job = describe_job(launch, order);
  if (needs.lists_peers) check_peer_lists(find_framework(job.options.framework), job);

  std::map<int, NodePlacement> placements;
  Json::Array ranks;
  std::string table;
  for (const auto& [place, is_here] : foreseen) {
    const int count = order.rank_count = nodes[order.node].rank_count;
    const NodeRequest request = node_request(launch, place);
    const bool is_placed = is_here || request.from_file_only;
    if (is_placed && !placements.contains(count)) {
      for (const auto& notice : (placements[count] = place_node(request, count)).notices) say(notice);
    }
    const auto planned = plan_ranks(launch, job, order,
                                    is_placed ? placements[count] : NodePlacement{std::vector<Placement>(count)}, "");
    if (launch.json) {
      for (const auto& rank : planned) ranks.push_back(describe_rank(job, rank, is_placed));
    } else {
      table += explain_plans(job, planned);
    }
    order.first_rank += count;
    ++order.node;
  }
  if (!launch.json) {
    say_if_counts_are_guessed(launch, foreseen);
    return fmt::format("dlrun: would start {} on {}: {}\n{}", counted(job.world_size, "rank"),
                       printable(cluster.description), printable(join(job.command, " ")), table);
  }
  const Json plan = Json::Object{
      {"version", kFormatVersion},
      {"world_size", job.world_size},
      {"master", Json::Object{{"addr", master.address}, {"port", master.port == 0 ? Json() : Json(master.port)}}},
      {"ranks", ranks}};
  return plan.dump() + "\n";
}

}  // namespace dlrun
