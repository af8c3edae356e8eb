// Accelerate, and the Hugging Face Trainer, which leaves all this to it.
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {
namespace {

FrameworkVariables accelerate_environment(const Job& job, const Rank& rank) {
  FrameworkVariables variables = torch_environment(job, rank);
  // Accelerate joins ranks on CPUs only when told to. Otherwise each trains alone. A config file decides for itself,
  // since this would turn its FSDP or DeepSpeed off.
  if (rank.gpus.empty() && job.world_size > 1 && job.options.accelerate_config.empty()) {
    variables.tuning["ACCELERATE_USE_CPU"] = "true";
  }
  return variables;
}

}  // namespace

constinit const Framework kAccelerate{"accelerate", generic_layout, accelerate_environment};

}  // namespace dlrun::frameworks
