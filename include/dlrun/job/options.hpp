// The one table of options. Each row makes srun's --dl-NAME, the variable DLRUN_NAME, the site's NAME=VALUE and a
// line of --help.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/job/ports.hpp"

namespace dlrun {

enum class Bind { kAuto, kStrict, kNone };
enum class GpuVisibility { kAll, kOwn };

// What the hang timer takes for life.
struct ProgressSigns {
  bool output = true;
  bool heartbeat = true;
  bool collectives = true;

  std::string describe() const;  // "output, heartbeat or collective"
};

// What tells a script to save, and how long before the time limit. Either may be left to its default.
struct SaveSignal {
  int number = 0;
  std::optional<Duration> lead;
};

// As Slurm's --signal has it: "USR1@120", "SIGTERM@5m", "10". Also "@5m".
std::optional<SaveSignal> parse_save_signal(std::string_view text);

// Global ranks, as a user has named them: "0", "0,8-11" or "all".
struct RankChoice {
  bool all = false;
  std::set<int> listed;

  bool has(int rank) const { return all || listed.contains(rank); }
};

// The value of accelerate-config that says that no file is wanted, not even the default one.
inline constexpr std::string_view kNoAccelerateConfig = "none";

// The value of an option such as requeue[=N] that was given with none.
inline constexpr const char* kValueLeftOut = "on";

// Ends a job whose script never resumes, and so never finishes.
inline constexpr int kDefaultRequeues = 100;

struct Options {
  std::string flag_prefix = "--";  // How the front end in use spells a flag, for messages.
  std::string framework;
  std::optional<int> servers;
  std::optional<int> trainers;
  std::optional<int> groups;
  std::string master_addr;  // May hold "{host}", for the name of rank 0's host.
  std::optional<int> master_port;
  PortRange port_range;
  std::string iface;
  Bind bind = Bind::kAuto;
  GpuVisibility gpu_visibility = GpuVisibility::kAll;
  std::string topology;  // An hwloc XML file. Empty for the live machine.
  bool explain = false;
  bool supervise = false;
  std::string log_dir;
  Duration grace = std::chrono::seconds(30);
  int max_restarts = 0;
  int spares = 0;
  Duration node_timeout = std::chrono::seconds(300);  // As Slurm's SlurmdTimeout.
  Duration hang_timeout{};                            // 0 for none.
  ProgressSigns progress;
  bool probe = true;
  bool check = false;
  std::string check_command;
  std::vector<std::string> preload;  // Python modules, or "auto".
  int requeues = 0;                  // At most. 0 if the option is off.
  SaveSignal save_signal;
  std::string cache_dir;
  RankChoice shown_ranks{.all = true};
  RankChoice wrapped_ranks;
  std::string wrap_command;  // A line for sh, with {rank} and {host} in it.
  std::string accelerate_config;
  bool declines_accelerate_config = false;

  std::string flag(std::string_view name) const { return flag_prefix + std::string(name); }
};

struct OptionSpec {
  const char* name;
  const char* value_name;  // Null for a switch, whose value is "1" or "0". In brackets if it may be left out.
  const char* help;
  const char* valid_values;
  bool site_may_set;
  bool (*store)(Options& options, std::string_view value);  // False if the value is not valid.
  bool supervises = false;                                  // Only dlrun can do it, so srun hands over.

  bool value_is_optional() const { return value_name != nullptr && *value_name == '['; }
};

std::span<const OptionSpec> option_table();

// "master-port" is DLRUN_MASTER_PORT, given the prefix "DLRUN_".
std::string variable_name(std::string_view prefix, std::string_view option);

// An option's value, not checked yet, and how to name its source in a message.
struct Setting {
  std::string value;
  std::string origin;
  bool from_site = false;
};
using Settings = std::map<std::string, Setting, std::less<>>;

inline constexpr const char* kSrunFlagPrefix = "--dl-";
inline constexpr std::string_view kOptionVariablePrefix = "DLRUN_";

// The options that non-empty variables give.
Settings settings_from_variables(const Environment& environment, std::string_view prefix = kOptionVariablePrefix);

// The site's NAME=VALUE words, found in `file`. Throws for a name that a site cannot set.
Settings settings_from_site(const std::vector<std::string>& words, std::string_view file);

// Each option from the first layer that has it, in its usual spelling: "PyTorch" becomes "torch", and "true" "1".
Settings merge_settings(std::vector<Settings> layers);

// As for any flag the last one counts, but users expect several of wrap to add up. A notice, if `value` replaces one.
std::optional<std::string> describe_replaced_wrap(const Settings& typed, std::string_view name, std::string_view value);

// What show-ranks hides must be kept somewhere, so without a log-dir it gets one in the working directory.
inline constexpr const char* kDefaultLogDir = "dlrun-logs";
void add_default_log_dir(Settings& settings);

// A usage error that names the bad value, its origin and the valid values.
Error invalid_value(const Setting& setting, std::string_view valid_values);

// Throws if `program` starts with what was meant as the value of the switch `flag`: /bin/true would run, and succeed.
// So too for a number, which a flag with an optional value takes only after an equals sign.
void refuse_value_of_switch(std::string_view flag, const std::vector<std::string>& program);

// Throws invalid_value for the first bad value.
Options parse_settings(const Settings& settings, std::string flag_prefix);

}  // namespace dlrun
