#include "spank/submit/review_program.hpp"

#include <unistd.h>

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "dlrun/slurm/pyxis.hpp"
#include "spank/submit/flags.hpp"

namespace dlrun::spank {

std::optional<std::string> review_program(const std::vector<std::string>& program,
                                          const std::optional<SlurmParser>& parser, const Environment& environment) {
  // With it, srun returns before the hook in which we plan the step.
  if (parser && !parser->given({"async"}).empty()) {
    throw usage_error("--async would start the tasks with no ranks; leave it out, and end the line with & instead");
  }
  if (program.empty()) return std::nullopt;
  refuse_nested_launcher(program, inherited_flags().contains("framework"));
  for (const OptionSpec& spec : option_table()) {
    const auto typed = typed_flags().find(spec.name);
    if ((spec.value_name == nullptr || spec.value_is_optional()) && typed != typed_flags().end())
      refuse_value_of_switch(typed->second.origin, program);
  }
  const std::string& name = program[0];
  const bool sees_our_files = parser && parser->given({"chdir", "bcast"}).empty() && !slurm::uses_pyxis(environment);
  if (sees_our_files && name.ends_with(".py") && ::access(name.c_str(), F_OK) == 0 && !is_executable_file(name) &&
      !is_on_path(name, environment)) {
    throw usage_error("srun cannot execute {}; put python before it", quote(name));
  }
  if (parser && parser->is_set("pty") && program.size() == 1 && is_among_words(base_name(name), "bash sh zsh fish")) {
    say("this shell is rank 0, beside others that wait; for a shell in which to start runs, give --dl-framework=off");
  }
  return find_hidden_launcher(program);
}

}  // namespace dlrun::spank
