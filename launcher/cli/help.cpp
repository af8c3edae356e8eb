// --help, made from the tables.
#include "cli/flags.hpp"
#include "cli/paddle_flags.hpp"
#include "dlrun/error.hpp"
#include "dlrun/framework.hpp"

namespace dlrun {
namespace {

std::string entry(const char* name, const char* value_name, std::string_view help, char letter = 0) {
  const std::string flag = fmt::format("{}--{}{}", letter != 0 ? fmt::format("-{}, ", letter) : "", name,
                                       value_name != nullptr ? fmt::format("={}", value_name) : "");
  return fmt::format("  {:<37} {}\n", flag, help);
}

}  // namespace

std::string help_text() {
  std::string text =
      "Usage: dlrun [FLAG...] SCRIPT|PROGRAM [ARGUMENT...]\n\n"
      "Starts a rank per GPU, here or on every node of the allocation or host list. Takes torchrun's flags.\n\n"
      "Options, also srun's --dl-NAME and the variable DLRUN_NAME:\n";
  for (const OptionSpec& spec : option_table()) {
    text += entry(spec.name, spec.value_name, spec.help);
    if (spec.name == std::string_view("framework")) text += fmt::format("{:40}One of: {}.\n", "", framework_names());
  }
  text += "\nNodes, program and output:\n";
  for (const Flag& flag : flag_table()) text += entry(flag.name, flag.value_name, flag.help, flag.letter);
  for (const Alias& alias : alias_table()) text += entry(alias.name, alias.value_name, alias.help);
  text += entry("version", nullptr, "Print the release.") + entry("help", nullptr, "Print this.", 'h');
  text += "\nWith --framework=paddle or paddle-ps, the flags of Paddle's launcher:\n";
  for (const PaddleFlag& flag : paddle_flag_table()) text += entry(flag.name, flag.value_name, flag.help);
  return text;
}

}  // namespace dlrun
