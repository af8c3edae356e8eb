#include "supervise/session/startup.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <filesystem>

#include "clusters/slurm/gpu_claims.hpp"
#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/affinity.hpp"
#include "dlrun/program/accelerate_default.hpp"
#include "io/child_process.hpp"
#include "io/port_finder.hpp"
#include "supervise/agent/input_copier.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/output/task_streams.hpp"
#include "supervise/protocol/secret.hpp"
#include "supervise/session/etcd_startup.hpp"
#include "supervise/session/forgotten_srun.hpp"
#include "supervise/session/main_process.hpp"
#include "supervise/session/nested_launch.hpp"
#include "supervise/session/slurm_limits.hpp"

namespace dlrun {

std::string make_run_name(const std::string& job_id) {
  std::string name = job_id.empty() ? "run" : job_id.substr(0, 64);
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
  std::array<char, 32> stamp{};
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", ::gmtime_r(&now, &parts));
  return fmt::format("{}_{}_{}", name, stamp.data(), random_hex(3));
}

AgentSetup agent_setup(const Launch& launch, const AgentPlace& place, const std::string& job_id, NodeRange agents) {
  const Options& options = launch.options();
  apply_placement({.cpus = place.cpus});
  AgentSetup setup{
      .place = place,
      .hello = make_hello(launch, place, job_id, agents, 1),
      .config = {
          .grace = options.grace, .grace_was_given = launch.grace_was_given(), .may_requeue = options.requeues > 0}};
  RankCount count;
  try {
    count = count_ranks(launch, place);
    setup.hello.rank_count = count.ranks;
    setup.hello.address = own_chosen_address(launch, setup.hello.host);
  } catch (const Error& error) {
    // srun does not end when one of its tasks does.
    if (agents.max == 1 || agents.min < agents.max || slurm::nodes_of_own_step(launch.environment()).size() < 2) throw;
    setup.place.refusal = error;
  }
  if (const int own = slurm::gpus_per_task(launch.environment()); place.one_rank && own > 1) {
    setup.notices.push_back(
        fmt::format("each task has {} GPUs and is one rank, so {} of them will be idle; for a rank per GPU, give "
                    "--gpus-per-node in place of --gpus-per-task and any task count",
                    own, own - 1));
  }
  for (const auto& origin : launch.unknown_settings)
    setup.notices.push_back(describe_unknown_setting(origin, setup.hello.host));
  if (count.from_gpus && count.ranks > 1) {
    setup.notices.push_back(fmt::format("starting one rank per GPU (--nproc-per-node={})", count.ranks));
  }
  return setup;
}

void set_coordinator(AgentSetup& agent, CoordinatorContact contact) {
  agent.config.coordinator = "the coordinator at " + format_endpoint(contact.addresses.at(0), contact.port);
  agent.coordinator = std::move(contact);
}

// Listens on a free port under a fresh secret. We cannot know which of our addresses the others can reach.
CoordinatorContact listen_for_agents(const Options& options, MainProcessSetup& setup) {
  FoundPort found = find_free_port(options);
  setup.listener = std::move(found.listener);
  setup.secret = random_hex(32);
  CoordinatorContact contact{.port = found.port, .secret = setup.secret};
  const auto interfaces = local_interfaces();
  if (const auto chosen = match_interface(interfaces, options.iface))
    contact.addresses.push_back(chosen->address.text());
  const auto by_name = resolve(local_host_name());
  if (!by_name.empty() && !by_name[0].is_loopback()) contact.addresses.push_back(by_name[0].text());
  for (const auto& [name, address] : interfaces) {
    if (!address.is_loopback() && !address.is_link_local()) contact.addresses.push_back(address.text());
  }
  contact.addresses.emplace_back("localhost");
  return contact;
}

void warn_if_open_to_all(const MainProcessSetup& setup) {
  if (!setup.secret.empty()) return;
  say(fmt::format("with no {}, anyone who can reach port {} can join this job, as with torchrun", kSecretVariable,
                  port_of(setup.listener.get())));
}

void announce(const Launch& launch, const Cluster& cluster) {
  if (!launch.without_effect.empty()) say("no effect in dlrun: " + join(launch.without_effect, ", "));
  for (const auto& origin : launch.unknown_settings) say(describe_unknown_setting(origin, local_host_name()));
  if (launch.options().explain) say("running on " + printable(cluster.description));
  for (const auto& notice : cluster.notices) say(notice);
  if (const auto trouble = describe_log_trouble(launch)) say(*trouble);
  const auto ignored = describe_ignored_accelerate_config(launch.program.words, launch.options(), launch.environment());
  if (ignored) say(*ignored);
  const bool is_in_rank = launch.environment().contains(kDefaultsVariable);
  if (const auto threads = is_in_rank ? std::nullopt : describe_thread_binding(launch.environment())) say(*threads);
  warn_of_slurms_limits(launch);
}

namespace {

CoordinatorContact listen_on_loopback(MainProcessSetup& setup) {
  constexpr const char* kLoopback = "127.0.0.1";
  setup.listener = listen_on(0, IpAddress::parse(kLoopback));
  if (!setup.listener) throw system_failure("listen on loopback");
  setup.secret = random_hex(32);
  return {{kLoopback}, port_of(setup.listener.get()), setup.secret};
}

MainProcessSetup main_process_setup(const Launch& launch, const Cluster& cluster, const Alone& alone) {
  MainProcessSetup setup{.agent = agent_setup(launch, alone.place, cluster.job_id, cluster.nodes),
                         .coordinator = coordinator_config(launch, cluster, make_run_name(cluster.job_id))};
  // To restart, check or watch a rank, we must know of Ctrl-C and Ctrl-Z ourselves.
  const Options& options = launch.options();
  const bool only_runs = options.max_restarts == 0 && !options.check && options.hang_timeout == Duration(0);
  setup.agent->owns_terminal =
      setup.agent->hello.rank_count == 1 && only_runs && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp();
  return setup;
}

void meet_at_endpoint(const Launch& launch, const Rendezvous& rendezvous, MainProcessSetup& setup) {
  const Endpoint& endpoint = *rendezvous.endpoint;
  setup.secret = find_secret(launch.environment());
  // A node that joins later, from another step, would not know to use the step's.
  const auto& nodes = launch.query.nnodes;
  const bool takes_latecomers =
      !rendezvous.shared_console && (launch.options().max_restarts > 0 || (nodes && nodes->min < nodes->max));
  if (setup.secret.empty() && rendezvous.fills_slurm_step && !takes_latecomers)
    setup.secret = find_step_secret(launch.environment());
  const bool is_here = is_this_machine(endpoint.host);
  // Behind a service or a translated address, node 0 does not have the endpoint's address itself.
  if (rendezvous.role == Rendezvous::Role::kCoordinator ||
      (rendezvous.role == Rendezvous::Role::kFirstToListen && is_here)) {
    const auto loopback = names_loopback(endpoint.host) ? resolve(endpoint.host) : std::vector<IpAddress>();
    setup.listener = listen_on(endpoint.port, loopback.empty() ? std::nullopt : std::optional(loopback[0]));
    // If the port is taken, we dial it. The handshake tells whether this job's coordinator has it.
    if (!setup.listener && errno != EADDRINUSE) {
      throw system_failure(fmt::format("listen on port {} of {}", endpoint.port, local_host_name()));
    }
  }
  if (!setup.listener || !is_here) set_coordinator(*setup.agent, {{endpoint.host}, endpoint.port, setup.secret});
  if (setup.listener && !names_loopback(endpoint.host)) warn_if_open_to_all(setup);
  if (rendezvous.lacks_srun) refuse_if_srun_is_forgotten(launch, endpoint, setup.listener);
}

MainProcessSetup main_process_setup(const Launch& launch, const Cluster& cluster, const Rendezvous& rendezvous) {
  MainProcessSetup setup{.agent = agent_setup(launch, rendezvous.place, cluster.job_id, cluster.nodes),
                         .leave = rendezvous.leave};
  if (rendezvous.endpoint) {
    meet_at_endpoint(launch, rendezvous, setup);
  } else if (rendezvous.role == Rendezvous::Role::kCoordinator) {
    const auto contact =
        rendezvous.on_one_host ? listen_on_loopback(setup) : listen_for_agents(launch.options(), setup);
    rendezvous.broadcast(encode_contact(contact), launch.join_timeout);
  } else {
    set_coordinator(*setup.agent, decode_contact(rendezvous.broadcast(std::nullopt, launch.join_timeout)));
  }
  setup.agent->config.has_own_console = !setup.listener && !rendezvous.shared_console;
  setup.agent->config.shares_exit_code = !setup.listener && rendezvous.shared_console;
  if (setup.listener) setup.coordinator = coordinator_config(launch, cluster, make_run_name(cluster.job_id));
  return setup;
}

MainProcessSetup main_process_setup(const Launch& launch, const Cluster& cluster, const FanOut& fan_out) {
  MainProcessSetup setup{.coordinator = coordinator_config(launch, cluster, make_run_name(cluster.job_id))};
  Options options = launch.options();
  const auto range = launch.settings.find("port-range");
  if (fan_out.open_ports && (range == launch.settings.end() || range->second.from_site)) {
    options.port_range = fan_out.open_ports().value_or(options.port_range);
  }
  AgentBootstrap bootstrap{.contact = listen_for_agents(options, setup),
                           .job_id = cluster.job_id,
                           .nodes = cluster.nodes,
                           .settings = launch.given,
                           .program = launch.program.words,
                           .directory = fan_out.carries_directory ? "" : std::filesystem::current_path(),
                           .environment = fan_out.environment,
                           .relay_output = fan_out.relay_output};
  if (fan_out.channel == Channel::kVariable && ::isatty(STDIN_FILENO) == 1) {
    bootstrap.environment[slurm::kInputIsTyped] = "1";
  }
  bootstrap.settings.erase("topology");  // It describes this machine alone.
  // A starter that is fed through its standard input takes a descriptor too.
  require_descriptors(cluster.nodes.max, fan_out.channel == Channel::kStdin ? 2 : 1);
  setup.starters = {fan_out, cluster.hosts, std::move(bootstrap)};
  if (fan_out.own_node) {
    setup.agent = agent_setup(launch, {.host = cluster.hosts.at(*fan_out.own_node), .index = fan_out.own_node},
                              cluster.job_id, cluster.nodes);
    setup.agent->relay_output = fan_out.relay_output;
  }
  return setup;
}

}  // namespace

void run_launch(Launch launch, const Cluster& cluster) {
  const FileDescriptor nested_launch = claim_nested_launch(launch);
  auto requeue = launch.options().requeues > 0 ? std::optional(plan_requeue(launch, cluster)) : std::nullopt;
  const auto* rendezvous = std::get_if<Rendezvous>(&cluster.start);
  if (rendezvous != nullptr && launch.query.rdzv_backend == "etcd")
    run_through_etcd(launch, cluster, rendezvous->place);
  MainProcessSetup setup =
      std::visit([&](const auto& start) { return main_process_setup(launch, cluster, start); }, cluster.start);
  setup.requeue = std::move(requeue);
  const bool shares_screen = rendezvous != nullptr && rendezvous->fills_slurm_step;
  if (setup.coordinator || (setup.agent->config.has_own_console && !shares_screen)) announce(launch, cluster);
  run_main_process(launch, std::move(setup));
}

void run_started_agent(Launch launch, ReceivedBootstrap received) {
  const auto refusal = slurm::apply_users_gpu_list(launch.query.environment);
  AgentBootstrap& bootstrap = received.bootstrap;
  StartedTask task{.place = {.host = bootstrap.host, .index = bootstrap.index}};
  if (bootstrap.index < 0) {
    const auto found = place_of_started_task(launch.query);
    if (!found) {
      send_task_streams(launch.environment());
      exit_discarding_input();
    }
    task = *found;
  }
  task.place.refusal = refusal;
  slurm::apply_claimed_gpus(launch.query.environment);
  const NodeRange agents = bootstrap.nodes.max > 0 ? bootstrap.nodes : NodeRange{task.agent_count, task.agent_count};
  MainProcessSetup setup{.agent = agent_setup(launch, task.place, bootstrap.job_id, agents),
                         .parent_pipe = std::move(received.parent_pipe)};
  setup.agent->relay_output = bootstrap.relay_output;
  setup.agent->config.started_by_coordinator = true;
  // The address from which we were started is the likeliest to work.
  auto& addresses = bootstrap.contact.addresses;
  for (const char* name : {"SSH_CONNECTION", "SLURM_LAUNCH_NODE_IPADDR"}) {
    const std::string value = lookup(launch.environment(), name).value_or("");
    const std::string origin = value.substr(0, value.find(' '));
    const auto found = std::find(addresses.begin(), addresses.end(), origin);
    if (launch.options().iface.empty() && found != addresses.end()) std::rotate(addresses.begin(), found, found + 1);
  }
  set_coordinator(*setup.agent, std::move(bootstrap.contact));
  run_main_process(launch, std::move(setup));
}

}  // namespace dlrun
