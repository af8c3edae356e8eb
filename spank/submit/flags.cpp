#include "spank/submit/flags.hpp"

#include <unistd.h>

#include <cstdlib>

#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/hand_over.hpp"

namespace dlrun::spank {
namespace {

struct Flags {
  Settings typed;
  Settings inherited;
};

Flags& flags() {
  static Flags instance;
  return instance;
}

}  // namespace

void remember_typed_flag(int index, const char* value) {
  const OptionSpec& spec = option_table()[index];
  if (value == nullptr) value = spec.value_is_optional() ? kValueLeftOut : "1";
  const auto notice = describe_replaced_wrap(flags().typed, spec.name, value);
  if (notice && std::getenv(slurm::kHandedOver) == nullptr) say(*notice);  // The first srun has said it.
  flags().typed[spec.name] = {value, kSrunFlagPrefix + std::string(spec.name)};
}

void set_aside_inherited_flags() {
  flags().inherited = slurm::settings_from_job(to_environment(environ));
  for (const auto& [name, setting] : flags().inherited) ::unsetenv(slurm::job_flag_variable(name).c_str());
}

void pass_on(const Settings& settings) {
  for (const auto& [name, setting] : settings)
    ::setenv(slurm::job_flag_variable(name).c_str(), setting.value.c_str(), 1);
}

const Settings& typed_flags() { return flags().typed; }
const Settings& inherited_flags() { return flags().inherited; }

}  // namespace dlrun::spank
