#include <unistd.h>

#include <cerrno>

#include "cli/command_line.hpp"
#include "cli/dry_run.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/probe/step_evidence.hpp"
#include "io/child_process.hpp"
#include "supervise/session/startup.hpp"

namespace dlrun {
namespace {

int print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text) && errno != EPIPE) throw system_failure("write to stdout");
  return 0;
}

// A coordinator has started this process, through srun, ssh or the like.
[[noreturn]] void run_as_started_agent(std::string_view channel, Environment environment) {
  ReceivedBootstrap received = receive_bootstrap(channel, environment);
  const AgentBootstrap& bootstrap = received.bootstrap;
  environment.erase(kBootstrapVariable);
  for (const auto& [name, value] : bootstrap.environment) environment[name] = value;
  if (!bootstrap.directory.empty()) {
    if (::chdir(bootstrap.directory.c_str()) != 0) {
      throw system_failure(
          fmt::format("enter the working directory {} on {}", quote(bootstrap.directory), local_host_name()));
    }
    environment["PWD"] = bootstrap.directory;
  }
  const Launch launch =
      launch_from_settings(bootstrap.settings, bootstrap.program, std::move(environment), DLRUN_SITE_FILE);
  run_started_agent(launch, std::move(received));
}

int run(const std::vector<std::string>& arguments) {
  prepare_process();
  Environment environment = to_environment(environ);
  if (arguments.size() == 1 && arguments[0].starts_with(kAgentFlag)) {
    run_as_started_agent(std::string_view(arguments[0]).substr(kAgentFlag.size()), std::move(environment));
  }
  if (arguments == std::vector<std::string>{inspect::kAnswerFlag}) {
    answer_for_node(require(environment, kQuestionVariable), require(environment, "SLURMD_NODENAME"));
    return 0;
  }
  const auto parsed = parse_command_line(arguments, std::move(environment), DLRUN_SITE_FILE);
  if (const auto* answer = std::get_if<Answer>(&parsed)) return print(answer->text);
  if (const auto* doctor_request = std::get_if<doctor::DoctorRequest>(&parsed)) {
    const doctor::Report report = doctor::examine(*doctor_request);
    print(report.text);
    return report.exit_code;
  }
  if (const auto* inspect_request = std::get_if<inspect::InspectRequest>(&parsed)) {
    inspect::run_inspection(*inspect_request);
    return 0;
  }
  Launch launch = std::get<Launch>(parsed);
  const Cluster cluster = find_cluster(launch.query);
  for (const auto& [name, value] : cluster.own_variables) launch.query.environment[name] = value;
  if (launch.dry_run) return print(describe_plan(launch, cluster));
  run_launch(launch, cluster);
}

}  // namespace
}  // namespace dlrun

int main(int argc, char** argv) {
  try {
    return dlrun::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    if (*error.what() != '\0') dlrun::say(error.what());  // Empty where another process speaks for all.
    return dlrun::exit_code_of(error);
  }
}
