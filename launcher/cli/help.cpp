// --help, made from the tables.
#include "cli/help.hpp"

#include "cli/flags.hpp"
#include "cli/paddle_flags.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"

namespace dlrun {
namespace {

template <typename Row>
HelpEntry entry(const Row& row, char letter = 0) {
  return {row.name, row.value_name != nullptr ? row.value_name : "", row.help, letter};
}

std::string section(std::string_view title, const std::vector<HelpEntry>& entries) {
  std::string text = fmt::format("\n{}:\n", title);
  for (const HelpEntry& each : entries) {
    text += fmt::format("  {:<37} {}\n", each.synopsis(), each.help);
    if (each.name == "framework") text += fmt::format("{:40}One of: {}.\n", "", framework_names());
  }
  return text;
}

}  // namespace

std::string HelpEntry::synopsis(const std::string& prefix) const {
  std::string value = value_name;
  if (!value.empty()) value.insert(value.starts_with('[') ? 1 : 0, "=");
  return (letter != 0 ? fmt::format("-{}, ", letter) : "") + prefix + name + value;
}

std::vector<HelpEntry> option_entries() {
  std::vector<HelpEntry> entries;
  for (const OptionSpec& spec : option_table()) entries.push_back(entry(spec));
  return entries;
}

std::vector<HelpEntry> flag_entries() {
  std::vector<HelpEntry> entries;
  for (const Flag& flag : flag_table()) entries.push_back(entry(flag, flag.letter));
  for (const Alias& alias : alias_table()) entries.push_back(entry(alias));
  entries.push_back({"version", "", "Print the release."});
  entries.push_back({"help", "", "Print the flags.", 'h'});
  return entries;
}

std::vector<HelpEntry> paddle_entries() {
  std::vector<HelpEntry> entries;
  for (const PaddleFlag& flag : paddle_flag_table()) entries.push_back(entry(flag));
  return entries;
}

std::string help_text() {
  return "Usage: dlrun [FLAG...] SCRIPT|PROGRAM [ARGUMENT...]\n"
         "       dlrun --inspect [JOB]\n\n"
         "Starts a rank per GPU, here or on every node of the allocation or host list. Takes torchrun's flags.\n" +
         section("Options, also srun's --dl-NAME and the variable DLRUN_NAME", option_entries()) +
         section("Nodes, program and output", flag_entries()) +
         section("With --framework=paddle or paddle-ps, the flags of Paddle's launcher", paddle_entries());
}

}  // namespace dlrun
