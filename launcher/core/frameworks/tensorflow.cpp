// TensorFlow: TF_CONFIG, for workers alone or, given servers, for parameter-server training under a chief.

#include "dlrun/base/error.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/frameworks/frameworks.hpp"
#include "dlrun/frameworks/peers.hpp"

namespace dlrun::frameworks {
namespace {

RoleCounts counts_for(const Options& options) {
  return options.servers ? role_counts(options, /*chiefs=*/1) : RoleCounts();
}

FrameworkNeeds tensorflow_needs(const Options& options) {
  if (options.trainers && !options.servers) {
    throw usage_error("{} is for parameter-server training; add {}=1, or give a count of ranks for workers alone",
                      options.flag("trainers"), options.flag("servers"));
  }
  const RoleCounts counts = counts_for(options);
  return {.ranks_per_node = options.servers ? counts.per_node() : 1,
          .extra_on_first_node = counts.chiefs,
          .takes_several_gpus = true,
          .lists_peers = true,
          .supervised = options.servers.has_value()};
}

Job tensorflow_layout(Request request) {
  if (request.options.servers) {
    check_role_counts(request, counts_for(request.options));
  } else {
    require_blocks(request);
  }
  Job job = generic_layout(std::move(request));
  if (job.options.servers) job.end_rule = ends_with_rank_0();  // The chief.
  return job;
}

const char* task_type(Role role) {
  if (role == Role::kChief) return "chief";
  return role == Role::kServer ? "ps" : "worker";
}

FrameworkVariables tensorflow_environment(const Job& job, const Rank& rank) {
  const Roles roles = deal_roles(job, rank, counts_for(job.options));
  FrameworkVariables variables = generic_environment(job, rank);
  std::map<std::string, std::vector<std::string>> cluster{{task_type(Role::kTrainer), roles.trainers}};
  if (job.options.servers) {
    cluster[task_type(Role::kChief)] = roles.chiefs;
    cluster[task_type(Role::kServer)] = roles.servers;
    // TensorFlow has a thread for each CPU, and a task with just one deadlocks.
    variables.least_threads["TF_NUM_INTEROP_THREADS"] = 4;
  }
  variables.role = task_type(roles.own);
  const Json::Object task{{"index", roles.own_index}, {"type", variables.role}};
  variables.identity["TF_CONFIG"] = Json(Json::Object{{"cluster", to_json(cluster)}, {"task", task}}).dump();
  // Else the first process on a node takes nearly all the memory of every GPU that it sees.
  if (!rank.gpus.empty() && job.nodes.at(rank.node).rank_count > 1)
    variables.tuning["TF_FORCE_GPU_ALLOW_GROWTH"] = "true";
  return variables;
}

}  // namespace

constinit const Framework kTensorFlow{"tensorflow", tensorflow_layout, tensorflow_environment, tensorflow_needs,
                                      "servers trainers"};

}  // namespace dlrun::frameworks
