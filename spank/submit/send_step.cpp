#include "spank/submit/send_step.hpp"

#include <array>
#include <cstdlib>

#include "dlrun/base/text.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {
namespace {

// Lines of NAME=VALUE.
std::string& received() {
  static std::string lines;
  return lines;
}

}  // namespace

void send_to_nodes(const Environment& variables, bool heterogeneous) {
  if (!heterogeneous) {
    for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
    return;
  }
  const auto parser = SlurmParser::find();
  if (!parser) throw usage_error("this Slurm does not let the plugin reach every component; start one at a time");
  std::string lines;
  for (const auto& [name, value] : variables) lines += fmt::format("{}={}\n", name, value);
  parser->set_plugin_flag("dl-framework", lines);
}

void receive_flag_value(const char* value) {
  if (value != nullptr && std::string_view(value).starts_with(slurm::kStepVariablePrefix)) received() = value;
}

bool step_was_sent(spank_t spank) {
  std::array<char, 64> value{};
  return !received().empty() ||
         spank_getenv(spank, slurm::kRunIdVariable, value.data(), value.size()) == ESPANK_SUCCESS;
}

Environment step_environment(spank_t spank) {
  Environment environment = to_environment(job_item<char**>(spank, S_JOB_ENV));
  for (const auto line : split(received(), '\n')) {
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) environment[std::string(line.substr(0, equals))] = line.substr(equals + 1);
  }
  return environment;
}

}  // namespace dlrun::spank
