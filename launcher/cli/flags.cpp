#include "cli/flags.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr auto kOurs = Flag::Source::kOurs;
constexpr auto kTorchrun = Flag::Source::kTorchrun;
constexpr const char* kSwitch = "1 or 0";
constexpr const char* kStreams = "0 (none), 1 (stdout), 2 (stderr), 3 (both), or LOCAL_RANK:N,...";
constexpr const char* kNoEffect = "Has no effect here.";

bool store_switch(bool& field, std::string_view value) {
  const auto is_on = parse_number(value) > 1 ? true : parse_switch(value);  // torchrun takes any number.
  field = is_on.value_or(false);
  return is_on.has_value();
}

bool store_text(std::string& field, std::string_view value) {
  field = value;
  return true;
}

bool store_nnodes(Launch& launch, std::string_view value) {
  const auto ends = split(value, ':');
  if (ends.empty() || ends.size() > 2) return false;
  const auto min = parse_number(trim(ends.front()), 1, kMaxNodes);
  const auto max = parse_number(trim(ends.back()), min.value_or(1), kMaxNodes);
  if (!min || !max) return false;
  launch.query.nnodes = {*min, *max};
  return true;
}

bool store_kind(Launch& launch, std::string_view value, Program::Kind kind) {
  bool is_on = false;
  if (!store_switch(is_on, value)) return false;
  if (is_on && launch.program.kind != Program::Kind::kGuess) {
    throw usage_error("give only one of --module, --no-python and --run-path");
  }
  if (is_on) launch.program.kind = kind;
  return true;
}

bool store_streams(StreamChoice& choice, std::string_view value) {
  if (const auto for_all = parse_number(value, 0, 3)) {
    choice.for_all = *for_all;
    return true;
  }
  for (const auto entry : split(value, ',')) {
    const auto parts = split(entry, ':');
    const auto rank = parts.size() == 2 ? parse_number(trim(parts[0])) : std::nullopt;
    const auto streams = rank ? parse_number(trim(parts[1]), 0, 3) : std::nullopt;
    if (!streams) return false;
    choice.by_local_rank[*rank] = *streams;
  }
  return !value.empty();
}

bool store_shown_ranks(Launch& launch, std::string_view value) {
  for (const auto entry : split(value, ',')) {
    const auto rank = parse_number(trim(entry));
    if (!rank) return false;
    launch.output.shown_local_ranks.insert(*rank);
  }
  return true;
}

// Two commas stand for one within a text.
bool store_filters(std::vector<std::string>& filters, std::string_view value) {
  for (std::size_t i = 0; i < value.size(); ++i) {
    if (filters.empty()) filters.emplace_back();
    if (value.substr(i, 2) == ",,") {
      filters.back() += value[i++];
    } else if (value[i] == ',') {
      filters.emplace_back();
    } else {
      filters.back() += value[i];
    }
  }
  return true;
}

bool store_stop_signals(Launch& launch, std::string_view value) {
  constexpr std::array kCatchable{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
  launch.stop_signals.clear();
  for (const auto name : split(value, ',')) {
    const auto found = std::find_if(kCatchable.begin(), kCatchable.end(),
                                    [&](int signal) { return signal_name(signal) == trim(name); });
    if (found == kCatchable.end()) return false;
    launch.stop_signals.push_back(*found);
  }
  return true;
}

// Null if the key is not one of them. torchrun's backends etcd-v2 and etcd each have their own names for the files.
std::string* find_etcd_setting(EtcdSettings& etcd, std::string_view key) {
  if (key == "protocol") return &etcd.protocol;
  if (key == "ca_cert" || key == "cacert") return &etcd.ca_file;
  if (key == "ssl_cert" || key == "cert") return &etcd.certificate_file;
  if (key == "ssl_cert_key" || key == "key") return &etcd.key_file;
  if (key == "user") return &etcd.user;
  if (key == "password") return &etcd.password;
  if (key == "password_file") return &etcd.password_file;
  return nullptr;
}

void check_etcd_settings(EtcdSettings& etcd) {
  etcd.protocol = lower_case(etcd.protocol);
  if (etcd.user.find(':') != std::string::npos) {  // As etcdctl takes it. The message must not repeat the password.
    throw usage_error("--rdzv-conf user takes a name alone; give the password with password_file=FILE");
  }
  if (!etcd.protocol.empty() && etcd.protocol != "http" && etcd.protocol != "https") {
    throw usage_error("--rdzv-conf protocol={} is not one that etcd speaks; give http or https",
                      printable(etcd.protocol));
  }
  if (!etcd.key_file.empty() && etcd.certificate_file.empty()) {
    throw usage_error("--rdzv-conf names a private key but not its certificate; add ssl_cert=FILE");
  }
  if (!etcd.password_file.empty() && !etcd.password.empty()) {
    throw usage_error("--rdzv-conf has both password and password_file; give only one of them");
  }
  if (etcd.user.empty() && !(etcd.password_file.empty() && etcd.password.empty())) {
    throw usage_error("--rdzv-conf has a password but no user; add user=NAME");
  }
}

bool store_rdzv_conf(Launch& launch, std::string_view value) {
  const bool is_etcd = launch.query.rdzv_backend == "etcd";
  // Where no shell has read the line, as in a list of arguments, its quotes are still there.
  if (value.size() > 1 && (value[0] == '\'' || value[0] == '"') && value.ends_with(value[0])) {
    value = value.substr(1, value.size() - 2);
  }
  for (const auto entry : split(trim(value), ',')) {
    const auto equals = entry.find('=');
    if (equals == std::string_view::npos) return false;
    const auto key = trim(entry.substr(0, equals));
    const auto text = trim(entry.substr(equals + 1));
    if (key == "join_timeout" || key == "timeout" || key == "last_call_timeout") {
      const auto timeout = parse_duration(text);
      if (!timeout) return false;
      (key == "last_call_timeout" ? launch.last_call : launch.join_timeout) = *timeout;
    } else if (is_etcd && key == "etcd_prefix") {
      launch.etcd_prefix = text.substr(0, text.find_last_not_of('/') + 1);
    } else if (is_etcd && key == "ttl") {
      const auto lease = parse_duration(text);
      if (!lease || *lease < kShortestLease || *lease > std::chrono::hours(1) || lease->count() % 1000 != 0) {
        throw usage_error("--rdzv-conf ttl={} is no lease time; give 5 to 3600 seconds", printable(text));
      }
      launch.lease_time = *lease;
    } else if (std::string* setting = is_etcd ? find_etcd_setting(launch.query.etcd, key) : nullptr) {
      *setting = text;
    } else if (!is_etcd && key == "is_host") {
      launch.query.is_host = text.find_first_of("1tTyY") == 0;
    } else {
      launch.without_effect.push_back("--rdzv-conf " + printable(key));
    }
  }
  check_etcd_settings(launch.query.etcd);
  return true;
}

bool store_backend(Launch& launch, std::string_view value) {
  if (value == "etcd-v2") value = "etcd";
  launch.query.rdzv_backend = value;
  return value == "static" || value == "c10d" || value == "etcd";
}

using Text = std::string_view;

constexpr std::array kFlags{
    Flag{"nproc-per-node", 0, "N|gpu|cpu|auto", kTorchrun, "Ranks on each node. Default: one per GPU.",
         "a number from 1 to 4096, gpu, cpu or auto",
         [](Launch& launch, Text value) {
           launch.query.nproc_per_node = value;
           return value == "gpu" || value == "cpu" || value == "auto" || parse_number(value, 1, kMaxRanksPerNode);
         }},
    Flag{"nnodes", 0, "N|MIN:MAX", kTorchrun, "Nodes in the job. Default: all that were allocated or listed.",
         "a number from 1 to 65536, or MIN:MAX", store_nnodes},
    Flag{"hosts", 0, "HOST[:N],...", kOurs, "Start on these hosts over ssh.", "a list of hosts",
         [](Launch& launch, Text value) { return !value.empty() && store_text(launch.query.hosts, value); }},
    Flag{"hostfile", 0, "FILE", kOurs, "The same, with the hosts in a file.", "a file's path",
         [](Launch& launch, Text value) { return !value.empty() && store_text(launch.query.hostfile, value); }},
    Flag{"node-rank", 0, "N", kTorchrun, "This node's place, where dlrun is started on each node.", "a number from 0",
         [](Launch& launch, Text value) { return (launch.query.node_rank = parse_number(value)).has_value(); }},
    Flag{"standalone", 0, nullptr, kTorchrun, "Use this machine alone, also inside an allocation.", kSwitch,
         [](Launch& launch, Text value) { return store_switch(launch.query.standalone, value); }},
    Flag{"rdzv-backend", 0, "static|c10d|etcd", kTorchrun, "With c10d or etcd, nodes need no --node-rank.",
         "static, c10d or etcd", store_backend},
    Flag{"rdzv-endpoint", 0, "HOST[:PORT]", kTorchrun, "Where the nodes meet, or etcd's members with commas between.",
         "", [](Launch& launch, Text value) { return store_text(launch.query.rdzv_endpoint, trim(value)); }},
    Flag{"rdzv-id", 0, "ID", kTorchrun, "The job's name. Nodes with different ones never join.", "",
         [](Launch& launch, Text value) { return store_text(launch.query.rdzv_id, value); }},
    Flag{"rdzv-conf", 0, "KEY=VALUE,...", kTorchrun,
         "join_timeout (600 s), last_call_timeout (30 s), is_host. With etcd: etcd_prefix, ttl (20 s), "
         "protocol, ca_cert, ssl_cert, ssl_cert_key, user and password_file.",
         "KEY=VALUE,..., such as join_timeout=60", store_rdzv_conf},
    Flag{"local-addr", 0, "HOST", kTorchrun, "This node's address for the others.", "a host name or an IP address",
         [](Launch& launch, Text value) { return is_host_name(value) && store_text(launch.local_addr, value); }},
    Flag{"module", 'm', nullptr, kTorchrun, "Run a module, as python -m does.", kSwitch,
         [](Launch& launch, Text value) { return store_kind(launch, value, Program::Kind::kModule); }},
    Flag{"no-python", 0, nullptr, kTorchrun, "Execute the program itself.", kSwitch,
         [](Launch& launch, Text value) { return store_kind(launch, value, Program::Kind::kDirect); }},
    Flag{"run-path", 0, nullptr, kTorchrun, "Give the program to Python, whatever it looks like.", kSwitch,
         [](Launch& launch, Text value) { return store_kind(launch, value, Program::Kind::kScript); }},
    Flag{"role", 0, "NAME", kTorchrun, "The ranks' ROLE_NAME.", "",
         [](Launch& launch, Text value) { return store_text(launch.role, value); }},
    Flag{"signals-to-handle", 0, "SIGNAL,...", kTorchrun, "Signals that stop the job.",
         "names among SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM and SIGXCPU", store_stop_signals},
    Flag{"label", 0, nullptr, kOurs, "Put the rank before each line.", kSwitch,
         [](Launch& launch, Text value) { return store_switch(launch.output.label, value); }},
    Flag{"redirects", 'r', "STREAMS", kTorchrun, "Send these streams to the logs only.", kStreams,
         [](Launch& launch, Text value) { return store_streams(launch.output.redirects, value); }},
    Flag{"tee", 't', "STREAMS", kTorchrun, "Log these streams, and show them with torchrun's prefix.", kStreams,
         [](Launch& launch, Text value) { return store_streams(launch.output.tee, value); }},
    Flag{"local-ranks-filter", 0, "N,...", kTorchrun, "Show only these local ranks.", "numbers, such as 0,1",
         store_shown_ranks},
    Flag{"duplicate-stdout-filters", 0, "TEXT,...", kTorchrun, "Copy lines with such a text to filtered_stdout.log.",
         "", [](Launch& launch, Text value) { return store_filters(launch.output.copied_lines[0], value); }},
    Flag{"duplicate-stderr-filters", 0, "TEXT,...", kTorchrun, "Likewise, to filtered_stderr.log.", "",
         [](Launch& launch, Text value) { return store_filters(launch.output.copied_lines[1], value); }},
    Flag{"dry-run", 0, nullptr, kOurs, "Print the plan. Start nothing, and contact no host.", kSwitch,
         [](Launch& launch, Text value) { return store_switch(launch.dry_run, value); }},
    // --doctor makes no Launch, so parse_command_line reads these two itself.
    Flag{"doctor", 0, nullptr, kOurs, "Check this machine and, with a small job on each, Slurm's nodes.", kSwitch,
         [](Launch&, Text) { return true; }},
    Flag{"doctor-wait", 0, "DURATION", kOurs, "How long those jobs may wait to start. Default: 30s.", "",
         [](Launch&, Text) -> bool { throw usage_error("--doctor-wait goes with --doctor"); }},
    // Likewise these four.
    Flag{"inspect", 0, nullptr, kOurs, "Look into a running job: dlrun --inspect [JOB|STEP|RUN|LOG_DIR].", kSwitch,
         [](Launch&, Text) { return true; }},
    Flag{"watch", 0, nullptr, kOurs, "With --inspect, look again every 5 s.", kSwitch,
         [](Launch&, Text) -> bool { throw usage_error("--watch goes with --inspect"); }},
    Flag{"sample", 0, "DURATION", kOurs, "With --inspect, watch this long for slow ranks.", "",
         [](Launch&, Text) -> bool { throw usage_error("--sample goes with --inspect"); }},
    Flag{"profile", 0, "FILE", kOurs, "With --inspect, save the samples for speedscope.", "",
         [](Launch&, Text) -> bool { throw usage_error("--profile goes with --inspect"); }},
    Flag{"json", 0, nullptr, kOurs, "With --dry-run, --doctor or --inspect, print JSON.", kSwitch,
         [](Launch& launch, Text value) { return store_switch(launch.json, value); }},
    Flag{"monitor-interval", 0, "SECONDS", kTorchrun, kNoEffect, "", nullptr},
    Flag{"start-method", 0, "METHOD", kTorchrun, kNoEffect, "", nullptr},
    Flag{"event-log-handler", 0, "NAME", kTorchrun, kNoEffect, "", nullptr},
    Flag{"logs-specs", 0, "NAME", kTorchrun, kNoEffect, "", nullptr},
};

constexpr std::array kAliases{
    Alias{"shutdown-timeout", "SECONDS", "grace", "The same as --grace.",
          [](Text value) { return std::string(value); }},
    Alias{"config-file", "FILE", "accelerate-config", "The same as --accelerate-config.",
          [](Text value) { return std::string(value); }},
    Alias{"numa-binding", "MODE", "bind", "Any of torchrun's modes means --bind=auto.",
          [](Text value) {
            const bool is_mode =
                value == "node" || value == "socket" || value == "exclusive" || value == "core-complex";
            return std::string(is_mode ? "auto" : value);
          }},
    Alias{"virtual-local-rank", nullptr, "gpu-visibility", "The same as --gpu-visibility=own.",
          [](Text value) { return std::string(parse_switch(value).value_or(true) ? "own" : "all"); }},
};

}  // namespace

std::span<const Flag> flag_table() { return kFlags; }
std::span<const Alias> alias_table() { return kAliases; }

}  // namespace dlrun
