#include "spank/node/step_environment.hpp"

#include "dlrun/base/text.hpp"

namespace dlrun::spank {

Environment step_environment(spank_t spank, std::string_view received) {
  Environment environment = to_environment(job_item<char**>(spank, S_JOB_ENV));
  for (const auto line : split(received, '\n')) {
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) environment[std::string(line.substr(0, equals))] = line.substr(equals + 1);
  }
  return environment;
}

}  // namespace dlrun::spank
