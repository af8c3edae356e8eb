// JAX: what jax.distributed.initialize() needs when it is given no arguments.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "dlrun/base/network.hpp"
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {
namespace {

// JAX takes a process's number and the count only from a cluster that it knows. Slurm is the safer one to imitate:
// Open MPI's variables would mislead a real MPI library in the same process.
void imitate_slurm(FrameworkVariables& variables, const Job& job, const Rank& rank) {
  variables.identity.insert({
      {"SLURM_NTASKS", std::to_string(job.world_size)},
      {"SLURM_PROCID", std::to_string(rank.global)},
      {"SLURM_LOCALID", std::to_string(rank.local)},
  });
  // These two need only exist.
  variables.tuning.insert({{"SLURM_JOB_ID", "0"}, {"SLURM_STEP_NODELIST", job.nodes.at(0).host}});
}

FrameworkVariables jax_environment(const Job& job, const Rank& rank) {
  FrameworkVariables variables = generic_environment(job, rank);
  variables.identity.insert({
      // JAX's own choice of port is the same for all steps of a job.
      {"JAX_COORDINATOR_ADDRESS", format_endpoint(job.master.address, job.master.port)},
      // JAX ignores these two, but many scripts pass them on to it.
      {"JAX_NUM_PROCESSES", std::to_string(job.world_size)},
      {"JAX_PROCESS_ID", std::to_string(rank.global)},
  });
  // By itself JAX opens the one GPU at its local rank, even as the only process of a node.
  if (!rank.gpus.empty()) variables.tuning["JAX_LOCAL_DEVICE_IDS"] = fmt::to_string(fmt::join(rank.gpus, ","));
  if (!job.under_slurm) imitate_slurm(variables, job, rank);
  variables.unset.emplace_back("OMPI_MCA_orte_hnp_uri");  // With this, JAX would ask Open MPI first.
  return variables;
}

FrameworkNeeds jax_needs(const Options& /*options*/) { return {.takes_several_gpus = true}; }

}  // namespace

constinit const Framework kJax{"jax", generic_layout, jax_environment, jax_needs};

}  // namespace dlrun::frameworks
