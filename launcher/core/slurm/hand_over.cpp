#include "dlrun/slurm/hand_over.hpp"

#include "dlrun/job/slurm_environment.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace dlrun::slurm {
namespace {

constexpr std::string_view kToFiles = "files";

// A variable for each word spares us a quoting rule.
std::string word_variable(std::size_t index) { return fmt::format("SLURM_DL_SRUN_WORD_{}", index); }

// Each holds NAME=VALUE.
std::string setting_variable(std::size_t index) { return fmt::format("SLURM_DL_SETTING_{}", index); }

}  // namespace

Environment hand_over_to_variables(const HandOver& hand_over) {
  Environment variables{{kHandedOver, std::string(hand_over.output_to_files ? kToFiles : "console")}};
  for (std::size_t i = 0; i < hand_over.srun.size(); ++i) variables[word_variable(i)] = hand_over.srun[i];
  std::size_t index = 0;
  for (const auto& [name, setting] : hand_over.settings)
    variables[setting_variable(index++)] = name + "=" + setting.value;
  return variables;
}

std::optional<HandOver> hand_over_from_variables(const Environment& environment) {
  HandOver hand_over{.output_to_files = lookup(environment, kHandedOver) == kToFiles};
  for (std::size_t i = 0; environment.contains(word_variable(i)); ++i) {
    hand_over.srun.push_back(environment.at(word_variable(i)));
  }
  for (std::size_t i = 0; environment.contains(setting_variable(i)); ++i) {
    const std::string& word = environment.at(setting_variable(i));
    const std::string name = word.substr(0, word.find('='));
    hand_over.settings[name] = {word.substr(std::min(name.size() + 1, word.size())), kSrunFlagPrefix + name};
  }
  return hand_over.srun.empty() ? std::nullopt : std::optional(hand_over);
}

std::string job_flag_variable(std::string option) {
  std::ranges::replace(option, '-', '_');
  return std::string(kJobFlagPrefix) + option;
}

Settings settings_from_job(const Environment& environment) {
  Settings settings;
  for (const OptionSpec& spec : option_table()) {
    const auto given = environment.find(job_flag_variable(spec.name));
    if (given == environment.end()) continue;
    const bool is_switch = spec.value_name == nullptr && given->second != "0";
    settings[spec.name] = {is_switch ? "1" : given->second, fmt::format("the job's --dl-{}", spec.name)};
    const bool has_no_value = given->second.empty() || given->second == "(null)";  // As Slurm prints it.
    if (spec.value_is_optional() && has_no_value) settings[spec.name].value = kValueLeftOut;
  }
  return settings;
}

}  // namespace dlrun::slurm
