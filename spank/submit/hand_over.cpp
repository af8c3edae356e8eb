#include "spank/submit/hand_over.hpp"

#include <getopt.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "dlrun/base/command.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "dlrun/slurm/pyxis.hpp"
#include "spank/submit/binding_options.hpp"
#include "spank/submit/send_step.hpp"

namespace dlrun::spank {
namespace {

constexpr std::string_view kPathSetting = "dlrun=";

// As srun was started: it has changed its variables since, and getopt has moved on.
std::vector<std::string> original(const char* file) {
  const auto text = read_file(fmt::format("/proc/self/{}", file), std::size_t{1} << 30);
  if (!text) throw system_failure(fmt::format("read srun's own {} in /proc", file));
  const auto words = split(*text, '\0');
  return {words.begin(), words.end() - (words.empty() ? 0 : 1)};
}

bool names_task(std::string_view file) {
  for (std::size_t at = 0; (at = file.find('%', at)) != std::string_view::npos; ++at) {
    at = file.find_first_not_of("0123456789", at + 1);
    if (at == std::string_view::npos) break;
    if (file[at] == 't') return true;
  }
  return parse_number(file).has_value();
}

// What to do instead, if the option cannot keep its meaning when one task forks a node's ranks.
std::optional<std::string> objection_to(std::string_view name, const slurm::GivenOption& option) {
  const std::string_view value = option.value;
  if (name == "input") {
    if (names_task(value) && parse_number(value) != 0) return "give one file, which every rank reads, or --input=0";
  } else if (name == "multi-prog") {
    return "start a script that chooses by $RANK";
  } else if (name == "pty") {
    return "run dlrun from a shell in the allocation";
  } else if (name == "bcast") {
    return "copy the program with sbcast first";
  } else if (option.inherited || !chooses_binding(option) || value.find("none") != std::string_view::npos) {
    return std::nullopt;  // What is inherited may be a site's default, or left by an enclosing step.
  } else if (name == "mem-bind") {
    // A policy that is the same for all tasks passes from the agent to its ranks.
    const bool lists_several = value.find(',', value.find(':')) != std::string_view::npos;
    const bool follows_task =
        value.find("local") != std::string_view::npos || value.find("rank") != std::string_view::npos;
    if (lists_several || follows_task) return "leave it out: --dl-bind keeps each rank's memory beside its cores";
  } else {
    return name == "mpi" ? "leave it out, since ranks get no PMI" : "use --dl-bind and --dl-gpu-visibility";
  }
  return std::nullopt;
}

void refuse_task_options(const SlurmParser& parser, const std::string& reason) {
  for (const auto& [name, option] :
       parser.given({"input", "multi-prog", "pty", "bcast", "mpi", "mem-bind", "gpu-bind"})) {
    const auto advice = objection_to(name, option);
    if (!advice) continue;
    const bool shows_value = !option.value.empty() && option.value != "set";
    throw usage_error("--{}{} needs a Slurm task for each rank, but with {} one task starts a node's ranks; {}", name,
                      shows_value ? "=" + printable(option.value) : "", reason, *advice);
  }
}

// The value of kOutputPerTask: empty unless the tasks have different places for their output.
std::string output_per_task(const SlurmParser& parser) {
  const auto is_per_task = [](const auto& entry) { return names_task(entry.second.value); };
  if (std::ranges::none_of(parser.given({"output", "error"}), is_per_task)) return "";
  std::array<std::uint64_t, 2> random{};
  if (::getentropy(random.data(), sizeof random) != 0) throw system_failure("get random bytes");
  return fmt::format("{:x}{:x}", random[0], random[1]);
}

// These do not keep a job from running, but supervision has rules of its own for what they choose.
void say_what_is_overruled(const SlurmParser& parser, const std::string& reason) {
  auto given = parser.given({"distribution", "kill-on-bad-exit", "task-prolog"});
  const slurm::GivenOption& order = given["distribution"];
  const bool is_in_blocks = order.value.empty() || order.value.starts_with("block") || order.value.starts_with('*');
  const bool is_of_enclosing_step = order.inherited && std::getenv("SLURM_STEP_ID") != nullptr;
  if (!is_in_blocks && !is_of_enclosing_step) {
    say(fmt::format("with {}, ranks are numbered node by node; --distribution={} only decides how many each node has",
                    reason, printable(order.value)));
  }
  const bool waits = parser.is_any_set("wait") && std::getenv("SLURM_WAIT") == nullptr;
  const slurm::GivenOption& kill = given["kill-on-bad-exit"];
  if (waits || (kill.value == "0" && !kill.inherited)) {
    say(fmt::format("with {}, {} has no effect: a failure stops all ranks, after --dl-grace, and a success stops none",
                    reason, waits ? "--wait" : "--kill-on-bad-exit=0"));
  }
  if (given.contains("task-prolog")) {
    say(fmt::format("with {}, all of a node's ranks get what --task-prolog exports for its first task", reason));
  }
  if (parser.is_any_set("unbuffered") && std::getenv(slurm::kSubmititVariable) == nullptr) {  // It always gives that.
    say(
        fmt::format("with {}, --unbuffered gives the ranks no terminal; Python is unbuffered anyway, and other "
                    "programs can run under stdbuf -oL",
                    reason));
  }
}

bool has_no_input() {
  struct stat input {};
  struct stat null {};
  if (::fstat(STDIN_FILENO, &input) != 0 || ::stat("/dev/null", &null) != 0) return false;
  if (S_ISCHR(input.st_mode)) return input.st_rdev == null.st_rdev;
  pollfd pipe{STDIN_FILENO, POLLIN, 0};
  return S_ISFIFO(input.st_mode) && ::poll(&pipe, 1, 0) == 1 && pipe.revents == POLLHUP;
}

// A task that is not an agent must still read its input, or Slurm stops sending any. It may also have output files or
// a prolog of its own, or be counted by another plugin, as by pyxis.
bool are_other_tasks_idle(const SlurmParser& parser) {
  auto given = parser.given({"input", "output", "error", "task-prolog"});
  const auto is_for_another_plugin = [](const auto& variable) {
    return variable.first.find("_SLURM_SPANK_OPTION_") != std::string::npos && !slurm::is_carrier(variable.first);
  };
  return !given.contains("input") && !given.contains("task-prolog") && !names_task(given["output"].value) &&
         !names_task(given["error"].value) && has_no_input() &&
         std::ranges::none_of(to_environment(environ), is_for_another_plugin);
}

void check_release(const std::string& dlrun, const std::string& reason) {
  const auto answer = dlrun.starts_with('/') ? output_of({dlrun, kVersionFlag, kProtocolsWord}) : std::nullopt;
  if (!answer) {
    throw failure("{} needs dlrun, but {} does not run; ask your admin to set {}ABSOLUTE_PATH in plugstack.conf",
                  reason, quote(dlrun), kPathSetting);
  }
  if (const auto conflict = find_release_conflict(*answer)) {
    throw failure("{} needs dlrun, but {} {}; ask your admin to install the plugin's release", reason, quote(dlrun),
                  *conflict);
  }
}

// An agent has only its tasks' CPUs to share out, and such masks would narrow those. The second srun must never see
// them: resetting its option drops the list but keeps its type, on which slurmd crashes.
void remove_masks_of_enclosing_step(std::vector<std::string>& variables) {
  const auto has_type = [](const std::string& variable) { return variable.starts_with("SLURM_CPU_BIND_TYPE="); };
  if (std::ranges::none_of(variables, has_type)) return;
  std::erase_if(variables, [](const std::string& variable) { return variable.starts_with("SLURM_CPU_BIND"); });
}

// Slurm sets these for sbatch and salloc, but not for an srun that makes its own job.
Environment memory_variables(const SlurmParser& parser) {
  Environment variables;
  for (const auto& [option, name] : {std::pair{"mem", "SLURM_MEM_PER_NODE"}, {"mem-per-cpu", "SLURM_MEM_PER_CPU"}}) {
    if (!parser.is_set(option)) continue;
    const std::string size = parser.value(option);  // Such as 512M or 4G.
    const std::size_t unit = size.empty() ? std::string::npos : std::string_view("MGT").find(size.back());
    const auto number = parse_number(unit == std::string::npos ? size : size.substr(0, size.size() - 1));
    if (number) variables[name] = std::to_string(std::int64_t{*number} << (unit == std::string::npos ? 0 : 10 * unit));
  }
  return variables;
}

bool is_switch(std::string_view option) {
  return std::ranges::any_of(option_table(),
                             [&](const OptionSpec& spec) { return spec.name == option && spec.value_name == nullptr; });
}

Settings settings_for_dlrun(Settings settings, const SlurmParser& parser) {
  add_default_log_dir(settings);
  // As for --output. Otherwise the ranks' logs would be there, and the run's record here.
  if (const auto logs = settings.find("log-dir");
      logs != settings.end() && parser.is_set("chdir") && !logs->second.value.starts_with('~')) {
    logs->second.value = std::filesystem::path(parser.value("chdir")) / logs->second.value;
  }
  settings.erase("topology");  // dlrun takes that from its own site file alone.
  std::erase_if(settings, [](const auto& entry) { return entry.second.value == "0" && is_switch(entry.first); });
  return settings;
}

}  // namespace

std::string take_dlrun_path(std::vector<std::string>& site_arguments) {
  std::string path = DLRUN_INSTALLED_PATH;
  std::erase_if(site_arguments, [&](const std::string& word) {
    if (word.starts_with(kPathSetting)) path = trim(word).substr(kPathSetting.size());
    return word.starts_with(kPathSetting);
  });
  return path;
}

std::optional<std::string> reason_to_supervise(const Settings& settings) {
  for (const OptionSpec& spec : option_table()) {
    const auto setting = settings.find(spec.name);
    if (!spec.supervises || setting == settings.end() || setting->second.from_site) continue;
    const std::string& value = setting->second.value;
    const bool is_off = (is_among_words(spec.name, "supervise requeue") && value == "0") ||
                        (spec.name == std::string_view("accelerate-config") && value == kNoAccelerateConfig);
    if (!is_off) return setting->second.origin;
  }
  // Only agents can tell each other their addresses on a chosen network.
  const Options options = parse_settings(settings, "--dl-");
  const FrameworkNeeds needs = framework_needs(options);
  if (needs.supervised || (needs.lists_peers && !options.iface.empty())) {
    return fmt::format("{}={}", options.flag("framework"), options.framework);
  }
  return std::nullopt;
}

void check_policy(const SitePolicy& policy, const Settings& settings) {
  if (const auto reason = policy.forbids_supervision ? reason_to_supervise(settings) : std::nullopt) {
    policy.check_supervision(*reason, "run without it, or ask your admin");
  }
  policy.check_limits(settings);
}

void hand_over(const std::string& dlrun, const Settings& settings, const SitePolicy& policy,
               const SlurmParser& parser) {
  const std::string reason = reason_to_supervise(settings).value_or("supervision");
  const std::vector<std::string> line = original("cmdline");
  const auto program = line.begin() + std::min<std::ptrdiff_t>(optind, std::ssize(line));
  const auto names_groups = [](const std::string& word) { return word.find_first_of(",-") != std::string::npos; };
  if (std::ranges::find(line, ":") != line.end() || names_groups(parser.value("het-group"))) {
    throw usage_error("{} cannot supervise a heterogeneous step; start one component at a time", reason);
  }
  refuse_task_options(parser, reason);
  check_release(dlrun, reason);
  say_what_is_overruled(parser, reason);

  slurm::HandOver request{
      {line.begin(), program}, parser.is_set("output") || parser.is_set("error"), settings_for_dlrun(settings, parser)};
  request.srun.at(0) = std::filesystem::read_symlink("/proc/self/exe");
  if (request.srun.back() == "--") request.srun.pop_back();
  std::vector<std::string> variables = original("environ");
  remove_masks_of_enclosing_step(variables);
  // In front, where it hides any of the user's.
  variables.insert(variables.begin(), fmt::format("{}={}", kHandedOverPolicy, policy.words));
  if (const std::string token = output_per_task(parser); !token.empty()) {
    variables.insert(variables.begin(), fmt::format("{}={}", slurm::kOutputPerTask, token));
  }
  for (const auto& [name, value] : slurm::hand_over_to_variables(request)) variables.push_back(name + "=" + value);
  if (parser.is_set("signal"))
    variables.insert(variables.begin(), fmt::format("{}={}", slurm::kJobHasSignal, parser.value("signal")));
  if (const Environment environment = to_environment(environ); slurm::uses_pyxis(environment)) {
    variables.push_back(fmt::format("{}={}", slurm::kUsersMounts, slurm::pyxis_option(environment, "mounts")));
  }
  // Or squeue would show every such job as dlrun.
  if (!parser.is_set("job-name") && program != line.end()) {
    variables.push_back(fmt::format("SLURM_JOB_NAME={}", base_name(*program)));
  }

  std::vector<std::string> command{dlrun, "--no-python"};
  if (parser.is_set("label")) command.emplace_back("--label");
  command.emplace_back("--");
  command.insert(command.end(), program, line.end());
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);  // srun has blocked those that it forwards.
  ::execve(dlrun.c_str(), to_pointers(command).data(), to_pointers(variables).data());
  throw system_failure("run " + quote(dlrun));
}

void prepare_agents_step(const SlurmParser& parser, const Options& options, const slurm::UserBinding& binding,
                         bool isolates_gpus) {
  parser.reset("label");  // It would be the agent's number on every line. dlrun puts the rank's there.
  if (isolates_gpus) parser.set("gpu-bind", "none");
  Environment variables = binding.to_variables();
  if (parser.is_set("input") && parse_number(parser.value("input")) == 0) variables[slurm::kInputForFirstRank] = "1";
  if (framework_needs(options).shares_node) variables.merge(memory_variables(parser));
  if (are_other_tasks_idle(parser)) variables[slurm::kOtherTasksAreIdle] = "1";
  send_to_nodes(variables, /*heterogeneous=*/false);
}

}  // namespace dlrun::spank
