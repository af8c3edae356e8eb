#include "clusters/host_by_host.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

// docs/hosts.md gives the rule. A name with a final * is a prefix.
constexpr std::string_view kLocalVariables =
    // The login.
    "HOME USER LOGNAME USERNAME SHELL MAIL PWD OLDPWD SHLVL _ SSH_* SUDO_* XDG_* DBUS_* KRB5CCNAME GPG_* "
    "DISPLAY WAYLAND_DISPLAY XAUTHORITY TMUX TMUX_PANE STY VSCODE_* DLRUN_SECRET* "
    // The host and its devices.
    "HOSTNAME HOST TMPDIR TMP CUDA_VISIBLE_DEVICES* NVIDIA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES "
    "GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK "
    // A scheduler's, which it sets afresh for what it starts.
    "SLURM_* SLURMD_* PBS_* NCPUS SGE_* PE_HOSTFILE QUEUE JOB_SCRIPT QRSH_* LSB_* LSF_* LS_JOBPID PMI_* PMIX_* "
    "OMPI_COMM_*";

// Of a scheduler's variables, those that name the job. ssh would not set them.
constexpr std::string_view kJobVariables =
    "PBS_JOBID PBS_JOBNAME PBS_ARRAY* PBS_O_* SGE_TASK_* SGE_O_* LSB_JOBID LSB_JOBINDEX LSB_JOBNAME";

bool is_among(std::string_view name, std::string_view patterns) {
  return std::ranges::any_of(split_words(patterns), [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
  });
}

// Reads the same in sh, csh and fish: the characters that are special inside their quotes stand outside.
std::string to_shell_line(const Words& words) {
  Words quoted;
  for (const auto& word : words) {
    std::string text = "'";
    for (const char c : word) text += c == '\'' || c == '\\' || c == '!' ? fmt::format("'\\{}'", c) : std::string(1, c);
    quoted.push_back(text + "'");
  }
  return join(quoted, " ");
}

// Asks the resolver only about a name that looks like ours, since a long list would take it minutes.
bool is_here(const ListedHost& host, const std::string& own_name) {
  if (!host.user.empty()) return false;
  if (host.name == own_name || names_loopback(host.name)) return true;
  const auto first_label = [](std::string_view name) { return name.substr(0, name.find('.')); };
  return (first_label(host.name) == first_label(own_name) || IpAddress::parse(host.name)) && is_this_machine(host.name);
}

void keep_first_hosts(HostSource& source, NodeRange wanted) {
  if (std::ssize(source.hosts) < wanted.min) {
    throw usage_error("--nnodes asks for {}, but {} has {}; ask for fewer, or leave --nnodes out",
                      counted(wanted.min, "node"), source.name, counted(source.hosts.size(), "host"));
  }
  if (std::ssize(source.hosts) > wanted.max) source.hosts.resize(wanted.max);
}

Words starter_argv(const RemoteStarter& starter, const ListedHost& host, Words agent, const Environment& environment) {
  // dlrun's own libraries may come from a module, and it must load before it can read its AgentBootstrap.
  if (const auto libraries = lookup(environment, "LD_LIBRARY_PATH")) {
    // env would take such a path for one more variable.
    if (agent.at(0).find('=') != std::string::npos) agent.insert(agent.begin(), {"/bin/sh", "-c", R"(exec "$0" "$@")"});
    agent.insert(agent.begin(), {"/usr/bin/env", "LD_LIBRARY_PATH=" + *libraries});
  }
  if (starter.through_shell) agent = {to_shell_line(agent)};
  Words argv = starter.command(host);
  argv.insert(argv.end(), agent.begin(), agent.end());
  return argv;
}

}  // namespace

Cluster start_host_by_host(const ClusterQuery& query, HostSource source, const RemoteStarter& starter) {
  if (query.nnodes) keep_first_hosts(source, *query.nnodes);
  const auto count = static_cast<int>(source.hosts.size());
  Cluster cluster{.job_id = query.rdzv_id.empty() ? source.job_id : query.rdzv_id,
                  .nodes = {query.nnodes ? query.nnodes->min : count, count}};
  FanOut fan_out{.channel = starter.channel, .environment = forwarded_environment(query.environment)};
  const std::string own_name = local_host_name();
  for (int node = 0; node < count; ++node) {
    const ListedHost& listed = source.hosts[node];
    cluster.hosts.emplace_back(Host{listed.name, listed.user}).*source.slots = listed.slots;
    if (!fan_out.own_node && is_here(listed, own_name)) fan_out.own_node = node;
  }
  if (count == 1 && fan_out.own_node) {
    cluster.description = fmt::format("this machine alone, from {}", source.name);
    cluster.start = Alone{{.host = cluster.hosts[0]}};
    return cluster;
  }
  cluster.description = fmt::format("{} of {}, through {}", counted(count, "host"), source.name, starter.name);
  fan_out.starters = [starter, hosts = std::move(source.hosts), own_node = fan_out.own_node,
                      environment = fan_out.environment](const AgentCommand& agent_command) {
    std::vector<Starter> starters;
    for (int node = 0; node < std::ssize(hosts); ++node) {
      if (node != own_node)
        starters.push_back({starter_argv(starter, hosts[node], agent_command(node), environment), node});
    }
    return starters;
  };
  cluster.start = std::move(fan_out);
  return cluster;
}

bool is_placed_by_hand(const ClusterQuery& query) {
  return query.node_rank || (query.nnodes && query.nnodes->max == 1);
}

Error missing_hosts(std::string_view job, std::string_view variable) {
  return usage_error(
      "this is {}, but no {} lists its hosts; run dlrun once from the job's script, or give --hostfile, or "
      "--standalone for this machine alone",
      job, variable);
}

RemoteStarter first_installed(const std::vector<RemoteStarter>& starters, const ClusterQuery& query) {
  const Environment& environment = query.environment;
  const auto found =
      std::ranges::find_if(starters, [&](const auto& each) { return is_on_path(each.name, environment); });
  return found == starters.end() || lookup(environment, kSshVariable)
             ? ssh_starter(environment, query.options.node_timeout)
             : *found;
}

Environment forwarded_environment(Environment environment) {
  std::erase_if(environment, [](const auto& variable) {
    return is_among(variable.first, kLocalVariables) && !is_among(variable.first, kJobVariables);
  });
  return environment;
}

}  // namespace dlrun::clusters
