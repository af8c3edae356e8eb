#include "cli/command_line.hpp"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "cli/flags.hpp"
#include "cli/paddle_flags.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/job/site_policy.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "dlrun/slurm/pyxis.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kTorchrunPrefix = "PET_";
constexpr int kFirstLongOnly = 256;

// getopt_long, like torchrun's argparse, takes any unambiguous abbreviation.
std::vector<option> getopt_table() {
  std::vector<option> table;
  const auto add = [&](const char* name, const char* value_name, char letter = 0) {
    const int number = letter != 0 ? letter : kFirstLongOnly + static_cast<int>(table.size());
    table.push_back({name, value_name != nullptr ? required_argument : no_argument, nullptr, number});
  };
  for (const OptionSpec& spec : option_table()) {
    add(spec.name, spec.value_name);
    if (spec.value_is_optional()) table.back().has_arg = optional_argument;
  }
  for (const Flag& flag : flag_table()) add(flag.name, flag.value_name, flag.letter);
  for (const Alias& alias : alias_table()) add(alias.name, alias.value_name);
  add("help", nullptr, 'h');
  add("version", nullptr);
  table.push_back({});
  return table;
}

Error unknown_flag(const std::string& word, const std::vector<option>& table) {
  const std::string name = word.substr(0, word.find('='));
  if (is_among_words(name, "--num-processes --num-machines --multi-gpu --mixed-precision --use-fsdp --use-deepspeed")) {
    return usage_error(
        "{} is a flag of accelerate launch; put such settings in a file for --config_file, and leave the job's size to "
        "Slurm, or give --nnodes and --nproc-per-node",
        name);
  }
  std::vector<std::string> candidates;
  for (const option& entry : table) {
    const std::string flag = fmt::format("--{}", entry.name != nullptr ? entry.name : "");
    if (flag == name && name == "--inspect") return usage_error("put a space, not =, between --inspect and the job");
    if (flag == name) return usage_error("{} takes no value", name);
    if (flag.starts_with(name) || name == "--dl-" + flag.substr(2)) candidates.push_back(flag);
  }
  if (candidates.empty()) return usage_error("{} is not a flag of dlrun; see dlrun --help", quote(name));
  return usage_error("{} is not a flag of dlrun; did you mean {}?", quote(name), join(candidates, " or "));
}

// An abbreviation that was released keeps its meaning when a later flag begins the same way.
void expand_released_abbreviation(std::string& word) {
  using Row = std::pair<std::string_view, std::string_view>;
  constexpr std::array kShortestAndFlag{Row{"--nod", "--node-rank"}, Row{"--i", "--iface"}, Row{"--pr", "--preload"},
                                        Row{"--re", "--redirects"}, Row{"--sh", "--shutdown-timeout"}};
  const std::string name = word.substr(0, word.find('='));
  for (const auto& [shortest, flag] : kShortestAndFlag) {
    if (name.starts_with(shortest) && flag.starts_with(name)) word.replace(0, name.size(), flag);
  }
}

Error missing_value(const std::string& word) { return usage_error("{} needs a value; see dlrun --help", quote(word)); }

struct Typed {
  Settings flags;
  std::vector<std::string> program;
};

// getopt_long has passed over `word`. Takes it, and its value, if it is one of Paddle's flags.
bool read_paddle_flag(const std::string& word, const std::vector<std::string>& words, Settings& flags) {
  const auto equals = word.find('=');
  const std::string flag = word.substr(0, equals);
  if (!flag.starts_with("--") || !is_paddle_flag(flag.substr(2))) return false;
  if (equals == std::string::npos && optind == std::ssize(words)) throw missing_value(word);
  flags[flag.substr(2)] = {equals == std::string::npos ? words[optind++] : word.substr(equals + 1), flag};
  return true;
}

Typed read_words(const std::vector<std::string>& arguments) {
  const auto table = getopt_table();
  std::vector<std::string> words = arguments;
  words.insert(words.begin(), "dlrun");
  std::vector<char*> argv;
  argv.reserve(words.size());
  for (auto& word : words) argv.push_back(word.data());

  Typed typed;
  const auto count = static_cast<int>(argv.size());
  for (optind = 0, opterr = 0;;) {
    const int position = std::max(optind, 1);
    if (position < count && words[position].starts_with("--")) {  // torchrun takes both spellings.
      std::string& word = words[position];
      std::replace(word.begin(), std::find(word.begin(), word.end(), '='), '_', '-');
      expand_released_abbreviation(word);
      argv[position] = word.data();
    }
    const int number = ::getopt_long(count, argv.data(), "+:hmr:t:", table.data(), nullptr);
    if (number == -1) break;
    if (number == '?' && read_paddle_flag(words[position], words, typed.flags)) continue;
    if (number == '?') throw unknown_flag(words[position], table);
    if (number == ':') throw missing_value(words[position]);
    const option& found = *std::ranges::find(table, number, &option::val);
    const std::string name = found.name;
    std::string_view value = found.has_arg == optional_argument ? kValueLeftOut : "1";
    if (optarg != nullptr) value = optarg;
    if (!words[position].starts_with("--") && value.starts_with('=')) value.remove_prefix(1);  // -r=3
    if (const auto notice = describe_replaced_wrap(typed.flags, name, value)) say(*notice);
    typed.flags[name] = {std::string(value), "--" + name};
  }
  typed.program.assign(arguments.begin() + (optind - 1), arguments.end());
  const std::string& last = words[optind - 1];
  if (last.starts_with("--") && last != "--" && last.find('=') == std::string::npos)
    refuse_value_of_switch(last, typed.program);
  return typed;
}

Settings from_torchrun_variables(const Environment& environment) {
  Settings settings;
  const auto read = [&](const char* name, const std::string& variable) {
    if (const auto value = lookup(environment, variable)) settings[name] = {*value, variable};
  };
  read("shutdown-timeout", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
  std::vector<const char*> names{"master-addr",  "master-port",      "log-dir",
                                 "max-restarts", "shutdown-timeout", "virtual-local-rank"};
  for (const Flag& flag : flag_table()) {
    if (flag.source == Flag::Source::kTorchrun) names.push_back(flag.name);
  }
  for (const char* name : names) read(name, variable_name(kTorchrunPrefix, name));
  return settings;
}

Settings without_aliases(Settings settings) {
  for (const Alias& alias : alias_table()) {
    if (const auto given = settings.extract(alias.name)) {
      settings.try_emplace(alias.option, Setting{alias.translate(given.mapped().value), given.mapped().origin});
    }
  }
  return settings;
}

// NAME=VALUE words, as in plugstack.conf, with comments.
std::vector<std::string> read_site_file(const std::string& path) {
  const auto text = read_file(path);
  if (!text && errno != ENOENT) throw system_failure("read the site's defaults in " + path);
  std::vector<std::string> words;
  const std::string content = text.value_or("");
  for (const auto line : split(skip_byte_order_marks(content), '\n')) {
    const auto comment = std::min(line.find('#'), line.size());
    if (trim(line.substr(comment)).find('\r') != std::string_view::npos) {
      throw usage_error(
          "the lines of {} end in a carriage return alone, so a comment hides the settings after it; ask your admin "
          "to save it with Unix line ends",
          path);
    }
    const std::size_t first = words.size();
    for (const auto word : split_words(line.substr(0, comment))) {
      const bool continues = words.size() > first && (word.starts_with('=') || words.back().ends_with('='));
      (continues ? words.back() : words.emplace_back()) += word;
    }
  }
  return words;
}

void apply_policy(Launch& launch, const SitePolicy& own) {
  for (const SitePolicy& policy : {own, handed_over_policy(launch.environment())}) {
    if (!launch.dry_run) {
      policy.check_supervision("a run through dlrun", "use srun --dl-framework=NAME, with no supervision option");
    }
    policy.check_limits(launch.settings);
    int& requeues = launch.query.options.requeues;
    requeues = std::min(requeues, policy.requeue_limit.value_or(requeues));  // This lowers only the default.
  }
}

// Takes the flags out of `settings`, which leaves the options.
void store_flags(Launch& launch, Settings& settings) {
  for (const Flag& flag : flag_table()) {
    const auto given = settings.extract(flag.name);
    if (!given) continue;
    const Setting& setting = given.mapped();
    if (flag.store == nullptr) {
      launch.without_effect.push_back(setting.origin);
    } else if (!flag.store(launch, setting.value)) {
      throw invalid_value(setting, flag.valid_values);
    }
  }
}

void check_combination(const Launch& launch) {
  const auto topology = launch.settings.find("topology");
  if (topology != launch.settings.end() && !topology->second.from_site && !launch.dry_run) {
    throw usage_error("{} describes a machine for --dry-run; a real run reads the one it is on",
                      topology->second.origin);
  }
  if (launch.json && !launch.dry_run) throw usage_error("--json goes with --dry-run, --doctor or --inspect");
  if (launch.settings.contains("save-signal") && !launch.settings.contains("requeue")) {
    throw usage_error("{} goes with {}; for a signal and no requeue, give Slurm --signal",
                      launch.settings.at("save-signal").origin, launch.options().flag("requeue"));
  }
  if (launch.program.words.empty()) throw usage_error("no program to run; usage: dlrun [FLAG...] SCRIPT [ARGUMENT...]");
  const Setting& framework = launch.settings.at("framework");
  if (framework.value == kFrameworkOff) {
    throw usage_error("{}=off is for srun; dlrun needs one of: {}", framework.origin, framework_names());
  }
  find_framework(framework.value, framework.origin);
  framework_needs(launch.options());
}

void complete_paths(Settings& settings, const Environment& environment) {
  for (auto& [name, setting] : settings) {
    if (is_among_words(name, "log-dir cache-dir hostfile topology accelerate-config"))
      setting.value = expand_home(setting.value, environment);
    // A container may start the agents in a directory of its own.
    if (name == "log-dir" && !setting.value.empty() && environment.contains(slurm::kHandedOver)) {
      setting.value = std::filesystem::absolute(setting.value);
    }
  }
}

Launch to_launch(Typed typed, Environment environment, const std::string& site_file) {
  environment = slurm::without_repeated_variables(std::move(environment));
  const bool is_guarded = lookup(environment, kNestedLaunchVariable) == kNestedLaunchRefusal;
  if (is_guarded) environment.erase(kNestedLaunchVariable);
  const std::vector<std::string> site = read_site_file(site_file);
  Settings variables = merge_settings({settings_from_variables(environment)});
  Settings jobs = merge_settings({slurm::settings_from_job(environment)});
  for (Settings* inherited : {&variables, &jobs}) {
    const bool is_meant_for_srun =
        inherited->contains("framework") && inherited->at("framework").value == kFrameworkOff;
    if (is_meant_for_srun) inherited->erase("framework");
  }
  Launch launch{.settings = merge_settings({without_aliases(std::move(typed.flags)),
                                            std::move(variables),
                                            without_aliases(from_torchrun_variables(environment)),
                                            std::move(jobs),
                                            settings_from_site(site, site_file),
                                            {{"framework", {"torch", "--framework"}}}}),

                .program = {.words = std::move(typed.program)}};
  launch.is_guarded = is_guarded;
  add_default_log_dir(launch.settings);
  complete_paths(launch.settings, environment);
  launch.given = launch.settings;
  translate_paddle_flags(launch.settings, environment);
  store_flags(launch, launch.settings);
  launch.query.options = parse_settings(launch.settings, environment.contains(slurm::kHandedOver) ? "--dl-" : "--");
  launch.query.environment = std::move(environment);
  launch.query.is_dry_run = launch.dry_run;
  check_combination(launch);
  apply_policy(launch, policy_from_site(site, site_file));
  for (const auto& [name, setting] : launch.settings) {
    const auto has_name = [&wanted = name](const OptionSpec& spec) { return spec.name == wanted; };
    if (std::ranges::none_of(option_table(), has_name)) launch.unknown_settings.push_back(setting.origin);
  }
  return launch;
}

// The site's words are left unread: a mistake among them is one of the doctor's findings.
doctor::DoctorRequest to_doctor_request(Typed typed, Environment environment, const std::string& site_file) {
  if (!typed.program.empty()) throw usage_error("--doctor runs no program; leave out {}", quote(typed.program[0]));
  const auto take = [&](const char* name) {
    const auto given = typed.flags.extract(name);
    return given ? std::optional(given.mapped()) : std::nullopt;
  };
  take("doctor");
  doctor::DoctorRequest doctor_request{.site_file = site_file,
                                       .site_words = read_site_file(site_file),
                                       .standalone = take("standalone").has_value(),
                                       .json = take("json").has_value()};
  if (const auto hosts = take("hosts")) {
    if (doctor_request.standalone) throw usage_error("give only one of --hosts and --standalone");
    doctor_request.hosts = expand_hosts(hosts->value);
  }
  if (const auto wait = take("doctor-wait")) {
    const auto duration = parse_duration(wait->value);
    if (!duration) throw invalid_value(*wait, "seconds, or a time such as 90s or 10min");
    doctor_request.wait = *duration;
  }
  const Settings variables = settings_from_variables(environment);
  for (const char* name : {"port-range", "iface", "master-addr"}) {
    if (variables.contains(name)) doctor_request.settings[name] = variables.at(name);
    if (const auto flag = take(name)) doctor_request.settings[name] = *flag;
  }
  if (!typed.flags.empty()) {
    throw usage_error(
        "{} does not go with --doctor, which takes --json, --hosts, --standalone, --doctor-wait, --port-range, --iface "
        "and --master-addr",
        typed.flags.begin()->second.origin);
  }
  parse_settings(doctor_request.settings, "--");
  doctor_request.environment = std::move(environment);
  return doctor_request;
}

// No program follows, so flags may also come after the job.
inspect::InspectRequest to_inspect_request(Typed typed, Environment environment) {
  inspect::InspectRequest request;
  if (!typed.program.empty()) {
    request.job = expand_home(std::string(trim(typed.program[0])), environment);
    Typed rest = read_words({typed.program.begin() + 1, typed.program.end()});
    if (!rest.program.empty()) throw usage_error("--inspect takes one job; leave out {}", quote(rest.program[0]));
    typed.flags.merge(rest.flags);
  }
  for (const auto& [name, setting] : typed.flags) {
    if (name == "sample") {
      const auto duration = parse_duration(trim(setting.value));
      if (duration < std::chrono::seconds(1) || duration > std::chrono::hours(1)) {
        throw invalid_value(setting, "a time from 1s to 1h, such as 30s");
      }
      request.sample = *duration;
    } else if (name == "profile") {
      if (setting.value.empty()) throw invalid_value(setting, "a file's path");
      request.profile = expand_home(setting.value, environment);
    } else if (!is_among_words(name, "inspect json watch")) {
      throw usage_error("{} does not go with --inspect, which takes --json, --watch, --sample and --profile",
                        setting.origin);
    }
  }
  request.json = typed.flags.contains("json");
  request.watch = typed.flags.contains("watch");
  if (request.watch && !request.profile.empty()) throw usage_error("give only one of --watch and --profile");
  if (!request.profile.empty() && request.sample == Duration(0)) request.sample = std::chrono::seconds(10);
  request.environment = std::move(environment);
  return request;
}

}  // namespace

Parsed parse_command_line(const std::vector<std::string>& arguments, Environment environment,
                          const std::string& site_file) {
  Typed typed = read_words(arguments);
  if (typed.flags.contains("help")) return Answer{help_text()};
  if (typed.flags.contains("version")) {
    return Answer{(typed.program == std::vector<std::string>{kProtocolsWord} ? own_release() : own_release_name()) +
                  "\n"};
  }
  if (typed.flags.contains("inspect")) return to_inspect_request(std::move(typed), std::move(environment));
  if (typed.flags.contains("doctor")) return to_doctor_request(std::move(typed), std::move(environment), site_file);

  if (auto hand_over = slurm::hand_over_from_variables(environment)) typed.flags.merge(hand_over->settings);
  return to_launch(std::move(typed), std::move(environment), site_file);
}

Launch launch_from_settings(Settings settings, std::vector<std::string> program, Environment environment,
                            const std::string& site_file) {
  return to_launch({std::move(settings), std::move(program)}, std::move(environment), site_file);
}

}  // namespace dlrun
