#include "supervise/coordinator/coordinator_config.hpp"

#include "clusters/slurm/batch_job.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

CoordinatorConfig coordinator_config(const Launch& launch, const Cluster& cluster, const std::string& run_name) {
  CoordinatorConfig config;
  config.options = launch.options();
  config.user_environment = without_leftovers(launch.environment());
  config.run_name = run_name;
  if (framework_needs(config.options).needs_token) config.token = random_hex(32);
  config.run_id = cluster.job_id.empty() ? run_name : cluster.job_id;
  config.rules = {.job_id = cluster.job_id,
                  .framework = config.options.framework,
                  .agents = cluster.nodes,
                  .spares = config.options.spares};
  for (const Host& host : cluster.hosts) config.rules.hosts.push_back(host.name);
  config.join_timeout = launch.join_timeout;
  config.last_call = launch.last_call;
  config.grace_was_given = launch.grace_was_given();
  if (slurm::is_in_job(launch.environment())) config.allocation = slurm::own_restart_count(launch.environment()) + 1;
  config.own_host = local_host_name();

  const auto* rendezvous = std::get_if<Rendezvous>(&cluster.start);
  config.started_the_agents = rendezvous == nullptr;
  if (const auto* fan_out = std::get_if<FanOut>(&cluster.start)) config.may_queue = fan_out->may_queue;
  if (rendezvous != nullptr) {
    config.endpoint = rendezvous->endpoint;
    config.started_together = rendezvous->shared_console;
    config.ranks_take_port = rendezvous->ranks_take_port;
    if (rendezvous->fills_slurm_step) config.slurm_step = slurm::step_name(launch.environment());
    if (rendezvous->master_port_is_taken) config.user_environment.erase("MASTER_PORT");
  }
  return config;
}

}  // namespace dlrun
