#include "spank/root/register_flags.hpp"

#include <deque>

#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "spank/root/received_step.hpp"
#include "spank/submit/flags.hpp"

namespace dlrun::spank {
namespace {

// Slurm may keep pointers into the names and help texts that it is given.
char* keep(std::string text) {
  static std::deque<std::string> texts;
  return texts.emplace_back(std::move(text)).data();
}

// Values are checked later, all in one place. Nodes get theirs from srun, with the rest of the step.
int remember_flag(int index, const char* value, int remote) noexcept {
  if (remote != 0) {
    receive_flag_value(value);
  } else {
    remember_typed_flag(index, value);
  }
  return 0;
}

}  // namespace

void register_flags(spank_t spank) {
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
    if (spec.value_name != nullptr && spec.value_is_optional()) {
      option.has_arg = 2;
      option.arginfo = keep(std::string(split(spec.value_name + 1, ']').at(0)));  // Slurm adds the brackets.
    }
    spank_option_register(spank, &option);
    if (spec.name != std::string_view("preload")) continue;
    // This abbreviation was released before other flags began the same way.
    option.name = keep("dl-pr");
    option.usage = keep("The same as --dl-preload.");
    spank_option_register(spank, &option);
  }
}

}  // namespace dlrun::spank
