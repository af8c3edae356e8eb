#include "spank/submit/send_step.hpp"

#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {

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

}  // namespace dlrun::spank
