#include "flags.hpp"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "dlrun/error.hpp"
#include "dlrun/framework.hpp"
#include "step_channel.hpp"

namespace dlrun::spank {
namespace {

// Slurm's own prefix, the plugin's name, and the flag's "dl-".
constexpr std::string_view kInheritedPrefix = "SLURM_SPANK__SLURM_SPANK_OPTION_dl_dl_";

struct Flags {
  Settings typed;
  Settings inherited;
  std::deque<std::string> texts;  // Names and help, which Slurm may point into.
};

Flags& flags() {
  static Flags instance;
  return instance;
}

std::string inherited_variable(std::string option) {
  std::replace(option.begin(), option.end(), '-', '_');
  return std::string(kInheritedPrefix) + option;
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
  for (const OptionSpec& spec : option_table()) {
    const std::string variable = inherited_variable(spec.name);
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr) continue;
    const bool is_switch = spec.value_name == nullptr && value != std::string_view("0");
    flags().inherited[spec.name] = {is_switch ? "1" : value, fmt::format("the job's {}{}", kFlagPrefix, spec.name)};
    ::unsetenv(variable.c_str());
  }
}

void pass_on(const Settings& settings) {
  for (const auto& [name, setting] : settings) ::setenv(inherited_variable(name).c_str(), setting.value.c_str(), 1);
}

const Settings& typed_flags() { return flags().typed; }
const Settings& inherited_flags() { return flags().inherited; }

}  // namespace dlrun::spank
