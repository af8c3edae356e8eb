// dlrun holds a job's nodes, or is about to ask for them, and starts its agents through srun.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "clusters/detectors.hpp"
#include "clusters/slurm/gpu_claims.hpp"
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/slurm/hand_over.hpp"

namespace dlrun::slurm {
namespace {

// The coordinator decides what the loss of a task or of a node means.
constexpr std::array kAgentStepFlags{"--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--mpi=none"};

// With one of these, the GPUs that a step inherits depend on its task count.
constexpr std::array kGpusNotByNode{"SLURM_GPUS",           "SLURM_GPUS_PER_TASK",   "SLURM_GPUS_PER_SOCKET",
                                    "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES", "SLURM_TRES_PER_TASK"};

// srun would take these for options. Scripts read them too, so the ranks get them back.
constexpr std::array kRequestVariables{"SLURM_GPUS_PER_NODE", "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK",
                                       "SLURM_CPUS_PER_GPU", "SLURM_NTASKS_PER_CORE"};

// The same, but they say nothing true of a rank. Each is a prefix.
constexpr std::array kStepVariables{"SLURM_NTASKS",
                                    "SLURM_NPROCS",
                                    "SLURM_CPU_BIND",
                                    "SLURM_MEM_BIND",
                                    "SLURM_GPU_BIND",
                                    "SLURM_TRES_BIND",
                                    "SLURM_DISTRIBUTION",
                                    "SLURM_HOSTFILE",
                                    "SLURM_EXACT",
                                    "SLURM_EXCLUSIVE",
                                    "SLURM_OVERCOMMIT",
                                    "SLURM_LABELIO",
                                    "SLURM_STD",
                                    "SRUN_INPUT",
                                    "SRUN_OUTPUT",
                                    "SRUN_ERROR",
                                    "SLURM_STEP_GRES",
                                    "SLURM_PTY_",
                                    "SLURM_ARBITRARY_NODELIST"};

Starter agents_step(std::vector<std::string> srun, const std::vector<std::string>& agent) {
  srun.insert(srun.end(), kAgentStepFlags.begin(), kAgentStepFlags.end());
  srun.insert(srun.end(), agent.begin(), agent.end());
  return {.argv = std::move(srun)};
}

// A job may hold several runs at once.
std::string unique_id(const ClusterQuery& query) {
  if (!query.rdzv_id.empty()) return query.rdzv_id;
  const auto job = lookup(query.environment, "SLURM_JOB_ID");
  return fmt::format("{}{}", job ? *job + "-" : std::string(kJobToCome), ::getpid());
}

// One task a node is how people ask for a launcher. Without a count, Slurm reports a task for each CPU.
std::vector<Host> with_users_task_counts(const std::vector<std::string>& names, const Environment& environment) {
  const bool is_given = environment.contains("SLURM_NTASKS") || environment.contains("SLURM_NTASKS_PER_NODE");
  const auto counts = expand_counts(lookup(environment, "SLURM_TASKS_PER_NODE").value_or(""));
  const bool counts_ranks = is_given && !environment.contains(kCountIsOurs) && counts.size() == names.size() &&
                            std::ranges::any_of(counts, [](int count) { return count > 1; });
  std::vector<Host> hosts;
  hosts.reserve(names.size());
  for (const auto& name : names)
    hosts.push_back({.name = name, .ranks = counts_ranks ? counts[hosts.size()] : 0, .ranks_are_tasks = true});
  return hosts;
}

// Empty where a step gets the right GPUs by asking for none, which is where the job has asked for so many on each node.
std::map<std::string, int> gpus_to_ask_for(const Environment& environment) {
  const auto counts_gpus = [&](std::string_view name) {
    const auto value = lookup(environment, name);
    return value && (name != "SLURM_TRES_PER_TASK" || count_gpus(*value) > 0);
  };
  const bool must_know = std::ranges::any_of(kGpusNotByNode, counts_gpus);
  const auto per_node = lookup(environment, "SLURM_GPUS_PER_NODE");
  if (!must_know && per_node && per_node == lookup(environment, "SLURM_GPUS_ON_NODE")) return {};
  const Allocation job =
      must_know ? ask_allocation(require(environment, "SLURM_JOB_ID")) : try_to_ask_allocation(environment);
  const GpuRequest request = requested_gpus({}, job);
  if (!must_know && request.per_node > 0) {
    if (const auto surplus = describe_surplus(request, 0, job)) say(*surplus);
    return {};
  }
  std::map<std::string, int> gpus;
  for (const AllocatedNode& node : job.nodes) gpus[node.host] = node.gpus;
  return gpus;
}

// One task on each of `hosts`, with all that the job has there. --overlap lets it run beside a shell's step.
std::vector<std::string> srun_for(const std::vector<Host>& hosts, int gpus, const Environment& environment) {
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const Host& host : hosts) names.push_back(host.name);
  const std::set<std::string_view> chosen(names.begin(), names.end());
  std::vector<std::string> others = expand_hosts(require(environment, "SLURM_JOB_NODELIST"));
  std::erase_if(others, [&](const std::string& name) { return chosen.contains(name); });
  std::vector<std::string> srun{"srun",
                                fmt::format("--nodes={}", hosts.size()),
                                fmt::format("--ntasks={}", hosts.size()),
                                "--ntasks-per-node=1",
                                "--distribution=block",  // Only then does Slurm 26.05 follow the network.
                                "--nodelist=" + fold_hosts(names),
                                "--whole",
                                "--overlap",
                                "--export=ALL",
                                "--quiet"};
  // Of whole nodes that differ, Slurm takes one's count for the job's on each node, and refuses a step that asks for
  // more.
  if (gpus > 0) srun.push_back(fmt::format("--gpus{}={}", hosts.size() > 1 ? "-per-node" : "", gpus));
  // 22.05 refuses GPUs that any node of the job lacks, unless that node is excluded.
  if (!others.empty()) srun.push_back("--exclude=" + fold_hosts(others));
  return srun;
}

std::vector<Starter> starters_for(const std::vector<Host>& hosts, const Environment& environment,
                                  const AgentCommand& agent_command) {
  auto gpus = gpus_to_ask_for(environment);
  std::vector<Starter> starters;
  if (std::ranges::all_of(hosts, [&](const Host& host) { return gpus[host.name] == gpus[hosts[0].name]; })) {
    starters.push_back(agents_step(srun_for(hosts, gpus[hosts[0].name], environment), agent_command(std::nullopt)));
    std::vector<int> ranks;
    ranks.reserve(hosts.size());
    for (const Host& host : hosts) ranks.push_back(host.ranks);
    if (ranks[0] > 0) starters[0].set[kRanksByNode] = fold_counts(ranks);
    return starters;
  }
  // No step of one task a node can take different numbers of GPUs.
  for (int node = 0; node < std::ssize(hosts); ++node) {
    auto srun = srun_for({hosts[node]}, gpus[hosts[node].name], environment);
    if (node > 0) srun.emplace_back("--input=none");
    starters.push_back(agents_step(std::move(srun), agent_command(node)));
    starters.back().node = node;
  }
  return starters;
}

FanOut through_srun(const std::vector<Host>& hosts, const Environment& environment) {
  FanOut fan_out{.channel = Channel::kVariable};
  std::vector<std::string> unset;
  for (const auto& [variable, value] : environment) {
    const std::string_view name = variable;
    const auto is_among = [&](const auto& names) { return std::ranges::find(names, name) != names.end(); };
    const bool is_request = is_among(kGpusNotByNode) || is_among(kRequestVariables);
    if (is_request) fan_out.environment[variable] = value;
    if (is_request || std::ranges::any_of(kStepVariables, [&](const char* start) { return name.starts_with(start); })) {
      unset.push_back(variable);
    }
  }
  if (const auto list = users_gpu_list(environment))
    fan_out.environment[kUsersGpuList] = list->first + "=" + list->second;
  fan_out.open_ports = [=] { return ask_srun_ports(environment); };
  fan_out.starters = [=](const AgentCommand& agent_command) {
    auto starters = starters_for(hosts, environment, agent_command);
    for (Starter& starter : starters) {
      starter.unset = unset;
      // The plugin, if there is one, must not make ranks of the agents. Without it srun knows no --dl- flag.
      starter.set[variable_name(kOptionVariablePrefix, "framework")] = kFrameworkOff;
    }
    return starters;
  };
  return fan_out;
}

}  // namespace

Cluster in_allocation(const ClusterQuery& query, const std::string& node_list) {
  const Environment& environment = query.environment;
  const std::string job = "Slurm job " + require(environment, "SLURM_JOB_ID");
  if (parse_number(lookup(environment, "SLURM_HET_SIZE").value_or("")) > 1) {
    throw usage_error("{} is heterogeneous; start dlrun on one component with: srun --het-group=N dlrun ...", job);
  }
  auto hosts = with_users_task_counts(expand_hosts(node_list), environment);
  const auto held = static_cast<int>(hosts.size());
  const NodeRange asked = query.nnodes.value_or(NodeRange{held, held});
  if (asked.min > held) {
    throw usage_error("--nnodes asks for {} nodes, but {} has {}; leave it out, or ask Slurm for -N{}", asked.min, job,
                      held, asked.min);
  }
  const int count = std::min(asked.max, held);
  // The script's own node needs no step, and so keeps the terminal and the user's CUDA_VISIBLE_DEVICES.
  const std::string own_name = lookup(environment, "SLURMD_NODENAME").value_or("");
  if (const auto own = std::ranges::find(hosts, own_name, &Host::name); count == 1 && own != hosts.end()) {
    std::rotate(hosts.begin(), own, own + 1);
  }
  GpuClaim claim = claim_gpus(query, hosts, count);
  hosts = claim.hosts;
  Cluster cluster{.job_id = unique_id(query)};
  if (count == 1 && hosts[0].name == own_name) {
    hosts[0].ranks_are_tasks = environment.contains("SLURM_STEP_ID");  // A batch script itself is one task.
    cluster.description = job + ", on this node alone";
    cluster.start = Alone{{.host = hosts[0]}};
  } else {
    cluster.description = job + ", through srun";
    cluster.nodes = {asked.min, count};
    cluster.hosts = hosts;
    cluster.start = through_srun(hosts, environment);
  }
  if (!query.nnodes && count > 1 && (!query.nproc_per_node.empty() || users_gpu_list(environment))) {
    cluster.notices.push_back(
        fmt::format("using all {} nodes of {}; give --nnodes=1 for one, as torchrun would use", count, job));
  }
  adopt_claim(std::move(claim), environment, cluster);
  return cluster;
}

std::optional<Error> apply_users_gpu_list(Environment& environment) {
  const std::string setting = lookup(environment, kUsersGpuList).value_or("");
  const auto equals = setting.find('=');
  if (equals == std::string::npos) return std::nullopt;
  const std::string name = setting.substr(0, equals);
  const std::string list = setting.substr(equals + 1);
  const std::string slurms = lookup(environment, name).value_or(list);
  const auto is_granted = [&](std::string_view gpu) { return std::ranges::count(split(slurms, ','), gpu) > 0; };
  if (list != "-1" && !std::ranges::all_of(split(list, ','), is_granted)) {
    return usage_error(
        "{} names a GPU that the job does not hold on {}, where it has {}; choose among those, or unset {}",
        printable(setting), local_host_name(), printable(slurms), name);
  }
  environment[name] = list;
  return std::nullopt;
}

}  // namespace dlrun::slurm

namespace dlrun::clusters {

// The user's own line asks for the nodes, so every option on it keeps its meaning.
std::optional<Cluster> detect_hand_over(const ClusterQuery& query) {
  const auto hand_over = slurm::hand_over_from_variables(query.environment);
  if (!hand_over) return std::nullopt;
  const auto starters = [query, line = hand_over->srun](const AgentCommand& agent_command) {
    std::vector<std::string> srun = line;
    const auto agent = slurm::enter_container(query, srun, agent_command(std::nullopt));
    return std::vector{slurm::agents_step(srun, agent)};
  };
  std::optional cluster = Cluster{.description = "the nodes that srun asks for", .job_id = slurm::unique_id(query)};
  cluster->nodes = {0, 0};
  cluster->start =
      FanOut{.channel = Channel::kVariable,
             .relay_output = !hand_over->output_to_files,
             .may_queue = true,
             .carries_directory = true,
             .starters = starters,
             .open_ports = [environment = query.environment] { return slurm::ask_srun_ports(environment); }};
  return cluster;
}

}  // namespace dlrun::clusters
