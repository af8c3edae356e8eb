#include "dlrun/job/options.hpp"

#include <net/if.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/site_policy.hpp"

namespace dlrun {
namespace {

template <typename Field, typename Value>
bool store_if_valid(Field& field, const std::optional<Value>& value) {
  if (value) field = Value(*value);
  return value.has_value();
}

// `names` are in the order of the field's values.
template <typename Field>
bool store_choice(Field& field, std::string_view value, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), value);
  if (found != names.end()) field = static_cast<Field>(found - names.begin());
  return found != names.end();
}

bool is_interface_or_subnet(std::string_view text) {
  if (text.find('/') != std::string_view::npos) return Subnet::parse(text).has_value();
  const auto allowed = [](unsigned char c) { return std::isgraph(c) != 0 && c != ',' && c != '^' && c != '='; };
  return !text.empty() && text.size() < IFNAMSIZ && std::all_of(text.begin(), text.end(), allowed) &&
         !IpAddress::parse(text);
}

bool is_module_name(std::string_view text) {
  const auto is_identifier = [](std::string_view part) {
    const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; };
    return !part.empty() && std::all_of(part.begin(), part.end(), allowed);
  };
  const auto parts = split(text, '.');
  return !parts.empty() && std::all_of(parts.begin(), parts.end(), is_identifier);
}

bool store_progress(Options& options, std::string_view value) {
  options.progress = {false, false, false};
  for (const auto word : split(value, ',')) {
    const std::string sign = lower_case(trim(word));
    if (!is_among_words(sign, "output heartbeat collectives")) return false;
    options.progress.output |= sign == "output";
    options.progress.heartbeat |= sign == "heartbeat";
    options.progress.collectives |= sign == "collectives";
  }
  return !value.empty();
}

std::optional<RankChoice> parse_rank_choice(std::string_view text) {
  constexpr int kHighestRank = 1 << 20;
  if (lower_case(trim(text)) == "all") return RankChoice{.all = true};
  std::vector<std::string> ranges;
  for (const auto range : split(text, ',')) ranges.emplace_back(trim(range));
  const auto ranks = parse_ranges(join(ranges, ","), kHighestRank);
  if (!ranks || ranks->empty()) return std::nullopt;
  return RankChoice{.listed = {ranks->begin(), ranks->end()}};
}

// The program's words are added at its end, so after one of these a shell would never reach them.
bool is_one_command(std::string_view line) {
  char quote_mark = 0;
  int depth = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '\\' && quote_mark != '\'') {
      ++i;
    } else if (quote_mark != 0 ? c == quote_mark : c == '\'' || c == '"') {
      quote_mark = quote_mark != 0 ? '\0' : c;
    } else if (quote_mark == 0) {
      const char before = i > 0 ? line[i - 1] : ' ';
      depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
      const bool ends = c == ';' || c == '|' || c == '\n' || (c == '&' && before != '>') || (c == '#' && before == ' ');
      if (ends && depth == 0) return false;
    }
  }
  return quote_mark == 0 && depth == 0;
}

bool store_wrap(Options& options, std::string_view value) {
  const std::size_t colon = value.find(':');
  if (colon == std::string_view::npos) return false;
  options.wrap_command = trim(value.substr(colon + 1));
  return !options.wrap_command.empty() && is_one_command(options.wrap_command) &&
         store_if_valid(options.wrapped_ranks, parse_rank_choice(value.substr(0, colon)));
}

constexpr const char* kCount = "a number from 1 to 1024";
constexpr const char* kDuration = "seconds, or a number with ms, s, m or h, or a time such as 1h30m or 00:10:00";

constexpr std::array kOptions{
    OptionSpec{"framework", "NAME", "Start the program as the ranks of this framework.", "a framework's name", false,
               [](Options& options, std::string_view value) {
                 options.framework = value;
                 return true;  // The table of frameworks checks it.
               }},
    OptionSpec{"servers", "N", "Parameter servers on each node, for paddle-ps and tensorflow.", kCount, false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.servers, parse_number(value, 1, 1024));
               }},
    OptionSpec{"trainers", "N", "Trainers on each node, beside the parameter servers.", kCount, false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.trainers, parse_number(value, 1, 1024));
               }},
    OptionSpec{"groups", "N", "Groups that TVM's workers are split into.", kCount, false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.groups, parse_number(value, 1, 1024));
               }},
    OptionSpec{"master-addr", "HOST", "Address at which ranks reach rank 0; {host} stands for its host's name.",
               "a host name, an IP address, or a pattern such as {host}-ib", true,
               [](Options& options, std::string_view value) {
                 options.master_addr = value;
                 return is_host_name(fill_in_host(value, "host"));
               }},
    OptionSpec{"master-port", "PORT", "Port at which ranks reach rank 0. Default: one for each run.",
               "a port from 1 to 65535", false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.master_port, parse_number(value, 1, kMaxPort));
               }},
    OptionSpec{"port-range", "FIRST-LAST", "Range that ports are chosen from. Default: 20000-29399.",
               "FIRST-LAST with ports from 1024 to 65535, such as 20000-29399", true,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.port_range, parse_port_range(value));
               }},
    OptionSpec{"iface", "NAME|SUBNET", "Network for the master's address, NCCL and Gloo.",
               "one interface name, such as ib0, or a subnet, such as 192.0.2.0/24, or auto", true,
               [](Options& options, std::string_view value) {
                 options.iface = value == "auto" ? "" : value;
                 return is_interface_or_subnet(value);
               }},
    OptionSpec{"bind", "auto|strict|none", "Bind ranks beside their GPUs; strict refuses where auto falls back.",
               "auto, strict or none", true,
               [](Options& options, std::string_view value) {
                 return store_choice(options.bind, value, {"auto", "strict", "none"});
               }},
    OptionSpec{"gpu-visibility", "all|own", "Show a rank all its node's GPUs (the default), or only its own.",
               "all or own", true,
               [](Options& options, std::string_view value) {
                 return store_choice(options.gpu_visibility, value, {"all", "own"});
               }},
    OptionSpec{"topology", "FILE", "hwloc XML to read in place of the machine. For sites, and for dry runs.",
               "the path of an hwloc XML file", true,
               [](Options& options, std::string_view value) {
                 options.topology = value;
                 return !value.empty();
               }},
    OptionSpec{"explain", nullptr, "Print each rank's GPU, CPUs, memory and network adapters, then run.", "1 or 0",
               false,
               [](Options& options, std::string_view value) {
                 return store_choice(options.explain, value, {"0", "1"});
               }},
    OptionSpec{
        "probe", "on|off", "Put dlrun's probe into each Python rank, for reports and --inspect. Default: on.",
        "on or off", true,
        [](Options& options, std::string_view value) { return store_if_valid(options.probe, parse_switch(value)); }},
    OptionSpec{"supervise", nullptr,
               "Under srun, have an agent on each node watch the ranks, and name the one at fault.", "1 or 0", false,
               [](Options& options, std::string_view value) {
                 return store_choice(options.supervise, value, {"0", "1"});
               },
               true},
    OptionSpec{"log-dir", "DIR", "Keep each rank's output in a new directory below this one.", "a directory's path",
               true,
               [](Options& options, std::string_view value) {
                 options.log_dir = value == "/dev/null" ? "" : value;
                 return !value.empty();
               },
               true},
    OptionSpec{
        "grace", "DURATION", "Time between SIGTERM and SIGKILL when ranks are stopped. Default: 30s.", kDuration, true,
        [](Options& options, std::string_view value) { return store_if_valid(options.grace, parse_duration(value)); },
        true},
    OptionSpec{"max-restarts", "N", "Start all ranks again after a failure, up to N times in all.", "a number from 0",
               true,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.max_restarts, parse_number(value));
               },
               true},
    OptionSpec{
        "spares", "N", "Hold N of the nodes back, to replace those that are lost.", "a number from 0", false,
        [](Options& options, std::string_view value) { return store_if_valid(options.spares, parse_number(value)); },
        true},
    OptionSpec{"node-timeout", "DURATION",
               "How long to wait for a silent node that nothing can replace. Default: 300s.",
               "a time from 1s, such as 90s or 10m", true,
               [](Options& options, std::string_view value) {
                 const auto timeout = parse_duration(value);
                 return timeout >= std::chrono::seconds(1) && store_if_valid(options.node_timeout, timeout);
               },
               true},
    OptionSpec{"hang-timeout", "DURATION", "Take this long without a sign of progress for a hang.", kDuration, true,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.hang_timeout, parse_duration(value));
               },
               true},
    OptionSpec{"progress", "SIGN,...", "The signs for hang-timeout: output, heartbeat, collectives. Default: all.",
               "one or more of output, heartbeat and collectives, with commas between them", true, store_progress,
               true},
    OptionSpec{"check", nullptr, "Check each node's GPUs and network before each attempt.", "1 or 0", true,
               [](Options& options, std::string_view value) {
                 return store_choice(options.check, value, {"0", "1"});
               },
               true},
    OptionSpec{"check-command", "COMMAND", "A shell command that each node must also pass. Implies check.",
               "a shell command", true,
               [](Options& options, std::string_view value) {
                 options.check_command = value;
                 options.check = true;
                 return !trim(value).empty();
               },
               true},
    OptionSpec{"preload", "auto|MODULE,...",
               "Import these Python modules, or the script's, once on each node, and fork the ranks from that.",
               "auto, or names of Python modules with commas between them, such as torch,numpy", false,
               [](Options& options, std::string_view value) {
                 for (const auto name : split(value, ',')) options.preload.emplace_back(trim(name));
                 return !options.preload.empty() && std::ranges::all_of(options.preload, is_module_name);
               },
               true},
    OptionSpec{"requeue", "[N]", "In a batch job, go on in a new allocation, up to N times. Default N: 100.",
               "a number of times, on or off", false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.requeues,
                                       value == kValueLeftOut ? kDefaultRequeues : parse_number(value));
               },
               true},
    OptionSpec{"save-signal", "SIGNAL[@DURATION]",
               "With requeue: what tells the script to save, and how long before the time limit.",
               "TERM, USR1, USR2, INT, HUP, QUIT, ALRM or XCPU, and optionally a time from 1s, as in USR1@5m", false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.save_signal, parse_save_signal(value));
               },
               true},
    OptionSpec{"cache-dir", "DIR", "Keep Triton's, Inductor's and MIOpen's caches below this node-local directory.",
               "an absolute path on the nodes' own disks, such as /tmp", true,
               [](Options& options, std::string_view value) {
                 options.cache_dir = value;
                 return value.starts_with('/');
               }},
    OptionSpec{"show-ranks", "RANKS", "Show only these ranks' output, and a failing rank's errors. Log everyone's.",
               "global ranks such as 0 or 0,8-11, or all", false,
               [](Options& options, std::string_view value) {
                 return store_if_valid(options.shown_ranks, parse_rank_choice(value));
               },
               true},
    OptionSpec{"wrap", "RANKS:COMMAND",
               "Run these ranks under a profiler or debugger; {rank} and {host} are filled in.",
               "global ranks or all, a colon and one command, such as '0:py-spy record -o rank{rank}.svg --'", false,
               store_wrap, true},
    OptionSpec{"accelerate-config", "FILE", "Give the ranks the settings in this config file of Accelerate's.",
               "the path of a YAML file, or none", false,
               [](Options& options, std::string_view value) {
                 options.declines_accelerate_config = value == kNoAccelerateConfig;
                 if (!options.declines_accelerate_config) options.accelerate_config = value;
                 return !value.empty();
               },
               true},
};

const OptionSpec* find_option(std::string_view name) {
  const auto found =
      std::find_if(kOptions.begin(), kOptions.end(), [&](const auto& spec) { return spec.name == name; });
  return found == kOptions.end() ? nullptr : &*found;
}

std::string usual_framework_name(std::string name) {
  std::ranges::replace(name, '_', '-');
  const std::map<std::string_view, std::string_view> others{
      {"pytorch", "torch"}, {"pytorch-lightning", "lightning"}, {"paddlepaddle", "paddle"}, {"tf", "tensorflow"}};
  return others.contains(name) ? std::string(others.at(name)) : name;
}

// The one spelling that the rest of the code knows. A value that is not valid stays so.
std::string usual_spelling(const OptionSpec& spec, std::string_view typed) {
  const std::string value(trim(typed));
  if (spec.value_name == nullptr) {
    const auto is_on = parse_switch(value);
    return is_on ? std::to_string(static_cast<int>(*is_on)) : value;
  }
  if (spec.value_is_optional() && !parse_number(value)) {
    const auto is_on = parse_switch(value);
    if (is_on) return *is_on ? kValueLeftOut : "0";
  }
  if (spec.name == std::string_view("framework")) return usual_framework_name(lower_case(value));
  const bool is_choice = std::ranges::count(split(spec.value_name, '|'), lower_case(value)) > 0;
  return is_choice ? lower_case(value) : value;
}

std::string site_option_names() {
  std::vector<std::string> names;
  for (const auto& spec : kOptions) {
    if (spec.site_may_set) names.emplace_back(spec.name);
  }
  for (const auto& spec : policy_table()) names.emplace_back(spec.name);
  return join(names, ", ");
}

}  // namespace

std::string ProgressSigns::describe() const {
  std::vector<std::string> names;
  if (output) names.emplace_back("output");
  if (heartbeat) names.emplace_back("heartbeat");
  if (collectives) names.emplace_back("collective");
  std::string text = join(names, ", ");
  return names.size() > 1 ? text.replace(text.rfind(','), 1, " or") : text;
}

std::optional<SaveSignal> parse_save_signal(std::string_view text) {
  const auto parts = split(text, '@');
  if (parts.empty() || parts.size() > 2) return std::nullopt;
  SaveSignal save;
  const std::string name = lower_case(trim(parts[0]));
  for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2, SIGINT, SIGHUP, SIGQUIT, SIGALRM, SIGXCPU}) {
    const std::string known = lower_case(signal_name(signal));
    if (name == known || "sig" + name == known || parse_number(name) == signal) save.number = signal;
  }
  if (parts.size() == 2) save.lead = parse_duration(trim(parts[1]));
  const bool has_bad_lead = parts.size() == 2 && save.lead < std::chrono::seconds(1);
  const bool has_bad_name = save.number == 0 && !(name.empty() && save.lead);
  return has_bad_lead || has_bad_name ? std::nullopt : std::optional(save);
}

std::span<const OptionSpec> option_table() { return kOptions; }

std::string variable_name(std::string_view prefix, std::string_view option) {
  std::string name(prefix);
  for (const unsigned char c : option) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

Settings settings_from_variables(const Environment& environment, std::string_view prefix) {
  Settings settings;
  for (const auto& spec : kOptions) {
    const std::string variable = variable_name(prefix, spec.name);
    if (const auto value = lookup(environment, variable)) settings[spec.name] = {*value, variable};
  }
  return settings;
}

Settings settings_from_site(const std::vector<std::string>& words, std::string_view file) {
  policy_from_site(words, file);  // Checks the words that are passed over here.
  Settings settings;
  for (const auto& word : words) {
    if (find_policy(word) != nullptr) continue;
    const auto equals = word.find('=');
    const OptionSpec* spec = find_option(word.substr(0, equals));
    if (spec == nullptr || !spec->site_may_set || equals == std::string::npos) {
      throw usage_error("the site's setting {} in {} is not valid; ask your admin to write NAME=VALUE with one of: {}",
                        quote(word), file, site_option_names());
    }
    settings[spec->name] = {word.substr(equals + 1), fmt::format("the site's {} in {}", spec->name, file), true};
  }
  return settings;
}

Settings merge_settings(std::vector<Settings> layers) {
  Settings merged;
  for (auto& layer : layers) merged.merge(layer);
  for (auto& [name, setting] : merged) {
    if (const OptionSpec* spec = find_option(name)) setting.value = usual_spelling(*spec, setting.value);
  }
  return merged;
}

std::optional<std::string> describe_replaced_wrap(const Settings& typed, std::string_view name,
                                                  std::string_view value) {
  const auto earlier = typed.find(name);
  if (name != "wrap" || earlier == typed.end() || earlier->second.value == value) return std::nullopt;
  return fmt::format("only the last {} counts, so {} has no effect; for several ranks, list them, as in 0,3:COMMAND",
                     earlier->second.origin, quote(earlier->second.value));
}

void add_default_log_dir(Settings& settings) {
  const auto shown = settings.find("show-ranks");
  if (shown == settings.end() || lower_case(shown->second.value) == "all") return;
  settings.try_emplace("log-dir", Setting{kDefaultLogDir, shown->second.origin});
}

Error invalid_value(const Setting& setting, std::string_view valid_values) {
  return usage_error("{} is not valid for {}; expected {}", quote(setting.value), setting.origin, valid_values);
}

void refuse_value_of_switch(std::string_view flag, const std::vector<std::string>& program) {
  if (program.size() > 1 && flag.ends_with("-requeue") && parse_number(program[0])) {
    throw usage_error("{0} would be run as the program; write {1}={0}", program[0], flag);
  }
  if (program.size() < 2 || !is_among_words(lower_case(program[0]), "true false")) return;
  throw usage_error("{} takes no value, so {} would be run as the program; leave that word out", flag,
                    quote(program[0]));
}

Options parse_settings(const Settings& settings, std::string flag_prefix) {
  Options options;
  options.flag_prefix = std::move(flag_prefix);
  for (const auto& spec : kOptions) {
    const auto found = settings.find(spec.name);
    if (found != settings.end() && !spec.store(options, usual_spelling(spec, found->second.value))) {
      throw invalid_value(found->second, spec.valid_values);
    }
  }
  options.progress.collectives &= options.probe;
  if (options.hang_timeout > Duration(0) && options.progress.describe().empty()) {
    throw usage_error("{}=collectives needs the probe, which {} has turned off; add output or heartbeat, or give {}=on",
                      options.flag("progress"), settings.at("probe").origin, options.flag("probe"));
  }
  return options;
}

}  // namespace dlrun
