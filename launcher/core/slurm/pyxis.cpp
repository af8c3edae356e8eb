#include "dlrun/slurm/pyxis.hpp"

#include "dlrun/base/text.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun::slurm {
namespace {

// As enroot's 50-slurm-pytorch.sh works it out.
std::string port_of_hook(const Environment& environment) {
  return std::to_string(61000 + parse_number(lookup(environment, "SLURM_JOB_ID").value_or("")).value_or(0) % 4536);
}

}  // namespace

bool uses_pyxis(const Environment& environment) {
  return !pyxis_option(environment, "image").empty() || !pyxis_option(environment, "name").empty();
}

// Slurm keeps a plugin's option in a variable, whether it was typed or came from the job. pyxis reads its own last.
std::string pyxis_option(const Environment& environment, std::string_view name) {
  const std::string slurms = "_SLURM_SPANK_OPTION_pyxis_container_" + std::string(name);
  for (const std::string& variable : {slurms, "SLURM_SPANK_" + slurms, variable_name("PYXIS_CONTAINER_", name)}) {
    if (const auto value = lookup(environment, variable)) return *value;
  }
  return "";
}

Environment without_repeated_variables(Environment environment) {
  const auto repeats = [&](const char* name, const char* slurms) {
    return !lookup(environment, name) || lookup(environment, name) == lookup(environment, slurms);
  };
  const bool is_under_launcher = environment.contains(kDefaultsVariable) || environment.contains("TORCHELASTIC_RUN_ID");
  if (is_under_launcher || !environment.contains("SLURM_STEP_ID") || !repeats("RANK", "SLURM_PROCID") ||
      !repeats("LOCAL_RANK", "SLURM_LOCALID") || !repeats("WORLD_SIZE", "SLURM_NTASKS")) {
    return environment;
  }
  for (const char* name : {"RANK", "LOCAL_RANK", "WORLD_SIZE"}) environment.erase(name);
  if (environment.contains("PYTORCH_VERSION") && lookup(environment, "MASTER_PORT") == port_of_hook(environment)) {
    environment.erase("MASTER_ADDR");
    environment.erase("MASTER_PORT");
  }
  return environment;
}

}  // namespace dlrun::slurm
