#include "cli/dry_run.hpp"

#include <algorithm>

#include "cli/predicted_nodes.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/rank_files.hpp"
#include "supervise/coordinator/coordinator_config.hpp"
#include "supervise/launch/local_ranks.hpp"

namespace dlrun {
namespace {

// The holder's id and the journal's inode are not known yet, and stand as 0.
ProbeFiles foresee_probe_files(const Options& options) {
  return {.archive = needs_archive(options) ? kFirstProbeDescriptor : -1,
          .journal = options.probe ? kFirstProbeDescriptor + 1 : -1};
}

constexpr int kFormatVersion = 1;

// Stands for an address that only a run can find. A variable that holds it is left out.
constexpr const char* kUnknownAddress = "unknown.invalid";

// Leaves a name as it is, where a run would have learnt an address from the node's connection.
class PredictingResolver final : public Resolver {
 public:
  std::string name_or_address(const std::string& name, const std::string& address) override {
    if (IpAddress::parse(address)) return dlrun::name_or_address(name, address);
    return names_loopback(name) ? address : name;
  }
  std::string numeric_address(const std::string& host) override { return dlrun::numeric_address(host, {}); }
};

// The plan of a run's first attempt, made by the coordinator's own code.
AttemptPlan plan_attempt(const Launch& launch, const Cluster& cluster, const std::vector<PredictedNode>& nodes) {
  const CoordinatorConfig config = coordinator_config(launch, cluster, "dry-run");
  Roster roster(config.rules);
  for (AgentId agent = 0; agent < nodes.size(); ++agent) {
    if (const auto objection = roster.admit(agent, nodes[agent].member)) throw usage_error("{}", *objection);
  }
  if (roster.max_participants() < 1) throw too_many_spares(config.options, roster.capacity());
  PredictingResolver resolver;
  return {config, roster, resolver};
}

// Another node's routes are unknown. Its interface for the iface option is taken to be ours, or else the one named.
std::string predict_interface(const Options& options, const PredictedNode& node, const Start& order) {
  if (node.is_here || (!options.iface.empty() && match_interface(local_interfaces(), options.iface))) {
    const auto interface = choose_interface(options, node.member.hello.host, peers_in(order));
    return interface ? interface->name : "";
  }
  return Subnet::parse(options.iface) ? "" : options.iface;
}

void say_if_counts_are_guessed(const Launch& launch, const std::vector<PredictedNode>& nodes) {
  const auto is_guessed = [](const PredictedNode& node) {
    return !node.is_here && !node.gpus && node.place.host.ranks == 0;
  };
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
  std::erase_if(variables, [&](const auto& variable) {
    const bool is_port = variable.first == "MASTER_PORT" || variable.first == "APPTAINERENV_MASTER_PORT";
    return (is_port && job.master.port == 0) || variable.second.find(kUnknownAddress) != std::string::npos;
  });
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

class DryRun {
 public:
  DryRun(const Launch& launch, const Cluster& cluster)
      : launch_(launch),
        cluster_(cluster),
        nodes_(predict_nodes(launch, cluster)),
        attempt_(plan_attempt(launch, cluster, nodes_)),
        job_(describe_job(launch, attempt_.start_order(attempt_.participants()[0], 0))) {
    if (attempt_.notice()) say(*attempt_.notice());
    if (!job_.options.accelerate_config.empty()) {
      say(fmt::format("only a run reads {}, so the plan lacks its variables", quote(job_.options.accelerate_config)));
    }
  }

  std::string as_table() {
    std::string table;
    for (const Participant& participant : attempt_.participants()) table += explain_plans(job_, plan(participant));
    say_if_counts_are_guessed(launch_, nodes_);
    return fmt::format("dlrun: would start {} on {}: {}\n{}", counted(job_.world_size, "rank"),
                       printable(cluster_.description), printable(join(job_.command, " ")), table);
  }

  std::string as_json() {
    const Json port = job_.master.port == 0 ? Json() : Json(job_.master.port);
    Json address = job_.master.address;
    if (!knows_master_address()) {
      say(fmt::format("the master will be {}'s address on {}, which only a run can find", job_.nodes[0].host,
                      job_.options.iface));
      address = Json();
      job_.master.address = kUnknownAddress;
    }
    Json::Array ranks;
    for (const Participant& participant : attempt_.participants()) {
      for (const PlannedRank& rank : plan(participant)) {
        ranks.push_back(describe_rank(job_, rank, can_place(nodes_[participant.agent])));
      }
    }
    const Json plan = Json::Object{{"version", kFormatVersion},
                                   {"world_size", job_.world_size},
                                   {"master", Json::Object{{"addr", address}, {"port", port}}},
                                   {"ranks", ranks}};
    return plan.dump() + "\n";
  }

 private:
  bool knows_master_address() const {
    return job_.options.iface.empty() || attempt_.user_gave_master_address() ||
           !attempt_.participants()[0].member.hello.address.empty();
  }

  bool can_place(const PredictedNode& node) const { return node.is_here || !job_.options.topology.empty(); }

  std::vector<PlannedRank> plan(const Participant& participant) {
    const PredictedNode& node = nodes_[participant.agent];
    const int count = participant.rank_count;
    if (can_place(node) && !placements_.contains(count)) {
      placements_[count] = place_ranks(node_request(launch_, node.place), count);
      for (const auto& notice : placements_[count].notices) say(notice);
    }
    const NodePlacement unplaced{std::vector<Placement>(count)};
    const Start order = attempt_.start_order(participant, 0);
    if (!interfaces_.contains(node.is_here)) interfaces_[node.is_here] = predict_interface(job_.options, node, order);
    return plan_ranks(
        launch_, job_, order,
        {.place = node.place,
         .placement = can_place(node) ? placements_[count] : unplaced,
         .interface = interfaces_[node.is_here],
         .heartbeat_directory =
             job_.options.hang_timeout > Duration(0) ? heartbeat_directory_pattern(launch_.environment()) : "",
         .probe = foresee_probe_files(job_.options)});
  }

  const Launch& launch_;
  const Cluster& cluster_;
  std::vector<PredictedNode> nodes_;  // By agent.
  AttemptPlan attempt_;
  Job job_;
  std::map<int, NodePlacement> placements_;  // By a node's count of ranks.
  std::map<bool, std::string> interfaces_;   // Of this machine, and of all others.
};

}  // namespace

std::string describe_plan(const Launch& launch, const Cluster& cluster) {
  DryRun dry_run(launch, cluster);
  return launch.json ? dry_run.as_json() : dry_run.as_table();
}

}  // namespace dlrun
