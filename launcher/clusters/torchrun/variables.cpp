// Under RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, as torchrun, a hand-written wrapper or a PyTorchJob sets them.
#include <algorithm>
#include <array>

#include "clusters/broadcast.hpp"
#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/master.hpp"

namespace dlrun::clusters {
namespace {

int read_number(const Environment& environment, std::string_view name, int min, int max) {
  const std::string text = require(environment, name);
  const auto number = parse_number(text, min, max);
  if (!number) {
    throw usage_error("{} is not valid for {}; expected a number from {} to {}, or give --standalone", quote(text),
                      name, min, max);
  }
  return *number;
}

bool has_agent_store(const Environment& environment) {
  return lookup(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True";
}

// Without LOCAL_RANK the numbers may count pods or hosts, and the flags show whether the user means that.
bool counts_nodes(const ClusterQuery& query, int size) {
  if (lookup(query.environment, "LOCAL_RANK")) return size == 1;
  return !query.nproc_per_node.empty() || (query.nnodes && query.nnodes->max == size);
}

}  // namespace

bool has_torchrun_variables(const Environment& environment) {
  constexpr std::array kNeeded{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"};
  const bool is_alone = lookup(environment, "WORLD_SIZE") == "1" && !has_agent_store(environment);
  return !is_alone && !environment.contains(kDefaultsVariable) &&
         std::all_of(kNeeded.begin(), kNeeded.end(), [&](auto name) { return lookup(environment, name).has_value(); });
}

std::optional<Cluster> detect_torchrun_variables(const ClusterQuery& query) {
  const Environment& environment = query.environment;
  if (!has_torchrun_variables(environment)) return std::nullopt;
  if (query.node_rank && query.nnodes && query.nnodes->max > 1) return detect_node_by_node(query);
  const int size = read_number(environment, "WORLD_SIZE", 1, kMaxNodes);
  const int rank = read_number(environment, "RANK", 0, size - 1);
  const bool one_rank = !counts_nodes(query, size);
  if (one_rank && asks_for_several_ranks(query)) {
    throw usage_error(
        "this process is rank {} of {} already (RANK, WORLD_SIZE and LOCAL_RANK are set), and --nproc-per-node={} "
        "would "
        "start ranks in each; leave it out, or start dlrun in place of the outer launcher",
        rank, size, query.nproc_per_node);
  }
  if (query.nnodes && (one_rank ? query.nnodes->min > size : query.nnodes->max != size)) {
    throw usage_error(
        "--nnodes asks for {}, but WORLD_SIZE is {}; leave it out, or give --node-rank or --standalone too",
        counted(query.nnodes->max, "node"), size);
  }

  const UserMaster fixed = user_master(query.options, environment, "localhost", false);
  const Endpoint master{fixed.address.value_or(""), fixed.port.value_or(0)};
  Rendezvous rendezvous{.place = {.index = rank, .one_rank = one_rank},
                        .role = rank == 0 ? Rendezvous::Role::kCoordinator : Rendezvous::Role::kAgentOnly,
                        .master_port_is_taken = has_agent_store(environment)};
  rendezvous.on_one_host = parse_number(lookup(environment, "LOCAL_WORLD_SIZE").value_or("")) == size;
  rendezvous.place.leave_cpus = one_rank && !wider_cpus_of_starter("RANK").empty();
  if (rendezvous.master_port_is_taken) {
    use_torch_store(rendezvous,
                    {require(environment, "MASTER_ADDR"), read_number(environment, "MASTER_PORT", 1, kMaxPort)});
    // torchrun ends a node's processes when the first fails, so one speaks and fails for all of them.
    rendezvous.shared_console = lookup(environment, "LOCAL_RANK").value_or("0") != "0";
  } else {
    rendezvous.endpoint = master;
    rendezvous.ranks_take_port = true;
  }
  meet_at_any_given_endpoint(rendezvous, query);
  return Cluster{
      .description = fmt::format("the {} that RANK and WORLD_SIZE describe", counted(size, one_rank ? "rank" : "node")),
      .job_id = query.rdzv_id.empty() ? lookup(environment, "TORCHELASTIC_RUN_ID").value_or("") : query.rdzv_id,
      .nodes = {size, size},
      .start = rendezvous};
}

}  // namespace dlrun::clusters
