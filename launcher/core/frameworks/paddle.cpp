// PaddlePaddle: what paddle.distributed.launch gives a process, in collective and in parameter-server mode.
#include <fmt/ranges.h>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/frameworks.hpp"
#include "dlrun/frameworks/peers.hpp"

namespace dlrun::frameworks {
namespace {

// Paddle splits an endpoint at every colon.
void refuse_ipv6(const Request& request) {
  const auto check = [&](const std::string& address) {
    if (address.find(':') == std::string::npos) return;
    throw usage_error("Paddle cannot use the IPv6 address {}; choose an IPv4 network with {}=SUBNET", address,
                      request.options.flag("iface"));
  };
  check(request.master.address);
  for (const Node& node : request.nodes) check(node.address);
}

Job collective_layout(Request request) {
  refuse_ipv6(request);
  require_blocks(request);
  return generic_layout(std::move(request));
}

FrameworkVariables collective_environment(const Job& job, const Rank& rank) {
  FrameworkVariables variables = generic_environment(job, rank);
  variables.identity.insert({
      {"PADDLE_MASTER", format_endpoint(job.master.address, job.master.port)},
      {"PADDLE_TRAINER_ID", std::to_string(rank.global)},
      {"PADDLE_GLOBAL_RANK", std::to_string(rank.global)},
      {"PADDLE_TRAINERS_NUM", std::to_string(job.world_size)},
      {"PADDLE_GLOBAL_SIZE", std::to_string(job.world_size)},
      {"PADDLE_LOCAL_RANK", std::to_string(rank.local)},
      {"PADDLE_RANK_IN_NODE", std::to_string(rank.local)},
      {"PADDLE_LOCAL_SIZE", std::to_string(job.nodes.at(rank.node).rank_count)},
      {"PADDLE_NNODES", std::to_string(job.nodes.size())},
      // fleet counts this list, and without it each rank trains alone.
      {"PADDLE_TRAINER_ENDPOINTS", join(deal_roles(job, rank).trainers, ",")},
      {"PADDLE_CURRENT_ENDPOINT", endpoint_of(job, rank)},
  });
  if (rank.gpus.empty()) {
    variables.tuning["PADDLE_DISTRI_BACKEND"] = "gloo";  // Paddle's own choice makes no default group on CPUs.
  } else {
    variables.identity["FLAGS_selected_gpus"] = fmt::format("{}", fmt::join(rank.gpus, ","));
  }
  return variables;
}

FrameworkNeeds collective_needs(const Options& /*options*/) { return {.lists_peers = true}; }

bool is_trainer(const Job& job, const Rank& rank) { return rank.local >= role_counts(job.options).servers; }

Job server_layout(Request request) {
  refuse_ipv6(request);
  check_role_counts(request, role_counts(request.options));
  Job job = generic_layout(std::move(request));
  // fleet.run_server() does not return, even after fleet.stop_worker(), and answers SIGTERM with a crash report.
  job.end_rule = {.must_finish = is_trainer, .stop_signal = SIGKILL};
  return job;
}

FrameworkVariables server_environment(const Job& job, const Rank& rank) {
  const Roles roles = deal_roles(job, rank, role_counts(job.options));
  const bool serves = roles.own == Role::kServer;
  const Node& node = job.nodes.at(rank.node);
  FrameworkVariables variables = generic_environment(job, rank);
  variables.role = serves ? "server" : "trainer";
  variables.identity.insert({
      {"TRAINING_ROLE", serves ? "PSERVER" : "TRAINER"},
      {"PADDLE_ROLE", serves ? "PSERVER" : "TRAINER"},
      {"PADDLE_PSERVERS_IP_PORT_LIST", join(roles.servers, ",")},
      {"PADDLE_TRAINER_ENDPOINTS", join(roles.trainers, ",")},
      {"PADDLE_TRAINERS_NUM", std::to_string(roles.trainers.size())},
      {"PADDLE_NNODES", std::to_string(job.nodes.size())},
      // A server finds its index by looking these two up in the list, as text.
      {"POD_IP", node.address},
      {"PADDLE_PORT", std::to_string(node.ports.at(rank.local))},
      // The barriers meet over HTTP at the first server, which is rank 0.
      {"PADDLE_GLOO_RENDEZVOUS", "3"},
      {"PADDLE_GLOO_HTTP_ENDPOINT", format_endpoint(job.nodes.at(0).address, job.master.port)},
  });
  variables.tuning["PADDLE_WITH_GLOO"] = "1";
  if (serves) {
    variables.unset.emplace_back("PADDLE_TRAINER_ID");
  } else {
    variables.identity["PADDLE_TRAINER_ID"] = std::to_string(roles.own_index);
  }
  return variables;
}

FrameworkNeeds server_needs(const Options& options) {
  return {.ranks_per_node = role_counts(options).per_node(), .lists_peers = true, .supervised = true};
}

}  // namespace

constinit const Framework kPaddle{"paddle", collective_layout, collective_environment, collective_needs};
constinit const Framework kPaddlePs{"paddle-ps", server_layout, server_environment, server_needs, "servers trainers"};

}  // namespace dlrun::frameworks
