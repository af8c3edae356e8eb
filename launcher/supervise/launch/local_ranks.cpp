#include "supervise/launch/local_ranks.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/rank_files.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/explain.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/read_node.hpp"
#include "dlrun/slurm/gpu_account.hpp"
#include "supervise/launch/python_interpreter.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

// torchrun gives everything to Python. We do too, unless Python could not possibly run it.
bool is_for_python(const std::string& word, const Environment& environment) {
  if (word.ends_with(".py")) return true;
  const FileDescriptor file(::open(word.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return false;
  if (!S_ISREG(status.st_mode)) return word.find('/') != std::string::npos || !is_on_path(word, environment);
  const std::string head = read_to_end(file.get(), 0).value_or("");
  const std::string_view first_line = std::string_view(head).substr(0, head.find('\n'));
  const bool has_other_interpreter = first_line.starts_with("#!") && first_line.find("python") == std::string::npos;
  return !head.starts_with("\177ELF") && !has_other_interpreter;
}

bool runs_as_script(const Program& program, const Environment& environment) {
  return program.kind == Program::Kind::kScript ||
         (program.kind == Program::Kind::kGuess && is_for_python(program.words.at(0), environment));
}

// An elastic job may lose ranks later, which must not end it.
void check_chosen_ranks(const Job& job) {
  const Options& options = job.options;
  for (const auto& [name, ranks] :
       {std::pair{"show-ranks", &options.shown_ranks.listed}, std::pair{"wrap", &options.wrapped_ranks.listed}}) {
    if (job.attempt > 0 || ranks->empty() || *ranks->rbegin() < job.world_size) continue;
    throw usage_error("{} names rank {}, but the job's last rank is {}", options.flag(name), *ranks->rbegin(),
                      job.world_size - 1);
  }
}

}  // namespace

NodeRequest node_request(const Launch& launch, const AgentPlace& place) {
  NodeRequest request{.options = launch.options(),
                      .environment = launch.environment(),
                      .from_file_only = launch.dry_run && !launch.options().topology.empty(),
                      .leave_cpus = place.leave_cpus};
  // Whoever starts an agent for each rank may have shown each its own GPU alone, which is then cuda:0.
  const int seen = place.one_rank ? count_gpus(request) : 0;
  const bool sees_own = seen == 1 || (seen > 1 && seen == slurm::gpus_per_task(launch.environment()));
  if (sees_own) {
    request.options.gpu_visibility = GpuVisibility::kOwn;
    // Unless Slurm has given all the node's tasks that one GPU.
    const Environment& environment = launch.environment();
    request.sharing_was_said = lookup(environment, "SLURM_GPUS_ON_NODE") != "1" ||
                               slurm::gpus_per_task(environment) > 0 || environment.contains("SLURM_GPU_BIND") ||
                               environment.contains("SLURM_TRES_BIND");
  }
  return request;
}

NodePlacement place_ranks(NodeRequest request, int rank_count) {
  if (!framework_needs(request.options).shares_node) return place_node(request, rank_count);
  request.options.bind = Bind::kNone;
  NodePlacement node = place_node(request, 1);
  node.ranks.resize(rank_count, Placement(node.ranks.at(0)));
  return node;
}

std::string advice_on_idle_gpus(const Launch& launch, int rank_count) {
  const Environment& environment = launch.environment();
  // Outside a job, nobody pays for the GPUs that a user leaves out. After a hand-over, srun has counted Slurm's.
  const bool srun_has_counted = environment.contains(slurm::kHandedOver) && environment.contains("SLURM_STEP_GPUS");
  if (!slurm::has_allocation(environment) || slurm::is_below_rank(environment) || srun_has_counted ||
      !framework_needs(launch.options()).counts_on_rank_per_gpu(rank_count)) {
    return "";
  }
  if (environment.contains(slurm::kHandedOver)) {
    return visibility_variables(environment).empty() && !environment.contains("SLURM_GPUS_ON_NODE")
               ? "ask Slurm for them or, where it does not count GPUs, give --ntasks-per-node"
               : "";
  }
  if (launch.query.nproc_per_node.empty()) return "leave Slurm's task count out to get a rank per GPU";
  return "leave --nproc-per-node out to get a rank per GPU, unless the rest are for runs beside this one";
}

RankCount count_ranks(const Launch& launch, const AgentPlace& place, std::optional<int> known_gpus) {
  const std::string& asked = launch.query.nproc_per_node;
  if (place.one_rank) return {};
  if (const auto number = parse_number(asked)) return {*number};
  // A host file's slots count GPUs, but Slurm's tasks are a count of the user's.
  const int wanted = framework_needs(launch.options()).ranks_per_node;
  if (asked.empty() && wanted > 0 && (place.host.ranks == 0 || !place.host.ranks_are_tasks)) return {wanted};
  if (asked.empty() && place.host.ranks > 0) return {place.host.ranks};
  if (asked == "cpu") known_gpus = 0;
  const int gpus = known_gpus ? *known_gpus : count_gpus(node_request(launch, place));
  if (gpus > 0) return {gpus, asked.empty()};
  if (asked == "gpu") {
    throw usage_error("--nproc-per-node=gpu, but {} has no GPU for this job; give a number, or auto",
                      local_host_name());
  }
  return {asked.empty() ? std::max(place.host.cpu_slots, 1) : static_cast<int>(own_cpus().size())};
}

Hello make_hello(const Launch& launch, const AgentPlace& place, const std::string& job_id, NodeRange agents,
                 int rank_count) {
  const std::string host = place.host.name.empty() ? local_host_name() : place.host.name;
  const Environment& environment = launch.environment();
  const std::string path = lookup(environment, "SLURM_TOPOLOGY_ADDR").value_or("");  // Such as "top.leaf3.node17".
  return {.job_id = job_id,
          .framework = launch.options().framework,
          .min_agents = agents.min,
          .max_agents = agents.max,
          .index = place.index.value_or(-1),
          .one_rank = place.one_rank,
          .rank_count = rank_count,
          .host = is_host_name(host) ? host : "localhost",
          .address = launch.local_addr,
          .may_move = place.may_move,
          .order = place.order,
          .role = launch.role,
          .switches = path.substr(0, path.rfind('.') + 1),
          .slurm_step = slurm::is_in_job(environment) ? slurm::step_name(environment) : "",
          .slurm_job = environment.contains(slurm::kHandedOver) ? job_variables(environment) : Environment()};
}

std::string own_chosen_address(const Launch& launch, const std::string& host) {
  if (!launch.local_addr.empty() || launch.options().iface.empty()) return launch.local_addr;
  return choose_interface(launch.options(), host, /*peers=*/{})->address.text();
}

std::vector<std::string> resolve_command(const Program& program, const Environment& environment) {
  std::vector<std::string> argv = program.words;
  const bool is_module = program.kind == Program::Kind::kModule;
  if (is_module || runs_as_script(program, environment)) {
    if (is_module) argv.insert(argv.begin(), "-m");
    argv.insert(argv.begin(), {choose_python(environment), "-u"});
  } else if (argv[0].find('/') == std::string::npos && !is_on_path(argv[0], environment) &&
             is_executable_file(argv[0])) {
    argv[0].insert(0, "./");
  }
  return argv;
}

void check_program(const Program& program, const Environment& environment, const std::string& host) {
  const std::string& script = program.words.at(0);
  if (runs_as_script(program, environment) && ::access(script.c_str(), R_OK) != 0) {
    throw Error(127, system_failure(fmt::format("read the script {} on {}", quote(script), host)).what());
  }
}

Job describe_job(const Launch& launch, const Start& order) {
  std::vector<Node> nodes = expand_nodes(order.hosts, order.rank_counts);
  if (!order.addresses.empty()) {
    const auto addresses = expand_hosts(order.addresses);
    std::size_t rank = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      nodes[i].address = addresses.at(i);
      while (std::ssize(nodes[i].ports) < nodes[i].rank_count) nodes[i].ports.push_back(order.ports.at(rank++));
    }
  }
  return find_framework(launch.options().framework)
      .layout({.options = launch.options(),
               .nodes = std::move(nodes),
               .master = {order.master_address, order.master_port},
               .run_id = order.run_id,
               .command = resolve_command(launch.program, launch.environment()),
               .in_blocks = order.in_blocks,
               .under_slurm = slurm::is_in_job(launch.environment()),
               .attempt = order.earlier_starts,
               .role = launch.role,
               .stop_signals = launch.stop_signals,
               .other_roles_before = order.other_roles_before,
               .other_roles = order.other_roles,
               .python = choose_python(launch.environment()),
               .token = order.token});
}

std::vector<std::string> peers_in(const Start& order) {
  if (order.neighbour.empty()) return {};
  return {order.master_address, order.neighbour};
}

std::vector<PlannedRank> plan_ranks(const Launch& launch, const Job& job, const Start& order, const NodeContext& node) {
  const Supervision supervision{.nodes = {order.hosts, order.rank_counts},
                                .heartbeat_directory = node.heartbeat_directory,
                                .secret_variables = {kSecretVariable, kSecretFileVariable},
                                .starter_variables = node.place.starter_variables,
                                .agent_has_one_rank = node.place.one_rank,
                                .accelerate_variables = node.accelerate_variables,
                                .input_socket = node.input_socket};
  check_chosen_ranks(job);
  const Framework& framework = find_framework(launch.options().framework);
  const std::string logs = run_directory(launch, order.run_name);
  const std::string caches = node.lacks_cache_directory ? "" : cache_directory(job.options);
  std::vector<PlannedRank> ranks(order.rank_count);
  for (int i = 0; i < order.rank_count; ++i) {
    auto& [rank, plan, log_directory] = ranks[i];
    rank = {.global = order.first_rank + i, .local = order.first_local_rank + i, .node = order.node};
    if (!logs.empty()) log_directory = fmt::format("{}/attempt_{}/{}", logs, job.attempt, rank.global);
    rank.error_file = logs.empty() ? temporary_error_file(launch.environment(), order.run_name, rank.global)
                                   : log_directory + "/error.json";
    plan = plan_rank(framework, job, rank,
                     {node.interface, node.placement.ranks.at(rank.local), &supervision, node.probe, caches},
                     launch.environment());
    if (const auto& cpus = node.place.rank_cpus; !cpus.empty()) plan.placement.cpus = cpus[i % cpus.size()];
  }
  return ranks;
}

std::string explain_plans(const Job& job, const std::vector<PlannedRank>& ranks) {
  std::vector<PlacedRank> placed;
  placed.reserve(ranks.size());
  for (const auto& planned : ranks) placed.push_back({planned.rank, planned.plan.placement});
  return explain_ranks(job, placed);
}

}  // namespace dlrun
