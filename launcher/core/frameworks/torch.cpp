// PyTorch: what torchrun gives a worker.
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {

FrameworkVariables torch_environment(const Job& job, const Rank& rank) {
  std::vector<std::string> signals;
  for (const int signal : job.stop_signals) signals.push_back(signal_name(signal));
  FrameworkVariables variables = generic_environment(job, rank);
  variables.identity.insert({
      {"GROUP_RANK", std::to_string(rank.node)},
      {"GROUP_WORLD_SIZE", std::to_string(job.nodes.size())},
      {"ROLE_NAME", job.role},
      {"ROLE_RANK", std::to_string(rank.global - job.other_roles_before)},
      {"ROLE_WORLD_SIZE", std::to_string(job.world_size - job.other_roles)},
      {"TORCHELASTIC_RUN_ID", job.run_id},
      {"TORCHELASTIC_RESTART_COUNT", std::to_string(job.attempt)},
      {"TORCHELASTIC_MAX_RESTARTS", std::to_string(job.options.max_restarts)},
      // Rank 0 hosts the store. An inherited "True" would leave every rank waiting for an agent to host it.
      {"TORCHELASTIC_USE_AGENT_STORE", "False"},
      {"TORCHELASTIC_ERROR_FILE", rank.error_file},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE", join(signals, ",")},
  });
  variables.tuning["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1";
  if (job.nodes.at(rank.node).rank_count > 1) variables.tuning["OMP_NUM_THREADS"] = "1";
  return variables;
}

constinit const Framework kTorch{"torch", generic_layout, torch_environment};

}  // namespace dlrun::frameworks
