#include "spank/submit/flags.hpp"

#include <unistd.h>

#include <cstdlib>
#include <deque>

#include "dlrun/base/error.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "spank/submit/send_step.hpp"

namespace dlrun::spank {
namespace {

struct Flags {
  Settings typed;
  Settings inherited;
  std::deque<std::string> texts;  // Names and help, which Slurm may point into.
};

Flags& flags() {
  static Flags instance;
  return instance;
}

// Values are checked later, all in one place. Nodes get theirs from srun, with the rest of the step.
int remember_flag(int index, const char* value, int remote) noexcept {
  if (remote != 0) {
    receive_flag_value(value);
    return 0;
  }
  const std::string name = option_table()[index].name;
  flags().typed[name] = {value != nullptr ? value : "1", kFlagPrefix + name};
  return 0;
}

}  // namespace

void register_flags(spank_t spank) {
  const auto keep = [](std::string text) { return flags().texts.emplace_back(std::move(text)).data(); };
  int index = 0;
  for (const OptionSpec& spec : option_table()) {
    std::string help = spec.help;
    if (spec.name == std::string_view("framework"))
      help += fmt::format(" One of: {}, {}.", framework_names(), kFrameworkOff);
    spank_option option{.name = keep(fmt::format("dl-{}", spec.name)),
                        .arginfo = spec.value_name != nullptr ? keep(spec.value_name) : nullptr,
                        .usage = keep(help),
                        .has_arg = spec.value_name != nullptr ? 1 : 0,
                        .val = index++,
                        .cb = remember_flag};
    spank_option_register(spank, &option);
  }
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
