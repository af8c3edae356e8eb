#include "supervise/session/startup.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/placement/affinity.hpp"
#include "io/child_process.hpp"
#include "io/port_finder.hpp"
#include "supervise/agent/input_copier.hpp"
#include "supervise/etcd/election.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/protocol/secret.hpp"
#include "supervise/session/main_process.hpp"
#include "supervise/session/slurm_limits.hpp"

namespace dlrun {
namespace {

// Fit for a directory's name, sorts by time, and differs after a requeue.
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

CoordinatorConfig coordinator_config(const Launch& launch, const Cluster& cluster, const std::string& run_name = "") {
  CoordinatorConfig config;
  config.options = launch.options();
  config.user_environment = without_leftovers(launch.environment());
  config.run_name = run_name.empty() ? make_run_name(cluster.job_id) : run_name;
  config.rules = {.job_id = cluster.job_id,
                  .framework = config.options.framework,
                  .agents = cluster.nodes,
                  .spares = config.options.spares};
  config.join_timeout = launch.join_timeout;
  config.last_call = launch.last_call;
  config.run_id = cluster.job_id.empty() ? config.run_name : cluster.job_id;
  for (const Host& host : cluster.hosts) config.rules.hosts.push_back(host.name);
  if (const auto logs = run_directory(launch, config.run_name); !logs.empty() && launch.options().log_dir.empty()) {
    say("logs go to " + printable(logs));
  }
  return config;
}

AgentSetup agent_setup(const Launch& launch, const Place& place, const std::string& job_id, NodeRange agents) {
  const Options& options = launch.options();
  apply_placement({.cpus = place.cpus});
  const RankCount count = count_ranks(launch, place);
  AgentSetup setup{.place = place,
                   .hello = {.job_id = job_id,
                             .framework = options.framework,
                             .min_agents = agents.min,
                             .max_agents = agents.max,
                             .index = place.index.value_or(-1),
                             .one_rank = place.one_rank,
                             .rank_count = count.ranks,
                             .host = place.host.name.empty() ? local_host_name() : place.host.name,
                             .address = launch.local_addr},
                   .config = {.grace = options.grace}};
  if (!is_host_name(setup.hello.host)) setup.hello.host = "localhost";
  if (!options.iface.empty() && launch.local_addr.empty()) {
    setup.hello.address = chosen_interface(options, setup.hello.host, /*several_hosts=*/false).address.text();
  }
  if (count.from_gpus && count.ranks > 1) {
    setup.notices.push_back(fmt::format("starting one rank per GPU (--nproc-per-node={})", count.ranks));
  }
  return setup;
}

void invite(AgentSetup& agent, Invitation invitation) {
  agent.config.coordinator = "the coordinator at " + format_endpoint(invitation.addresses.at(0), invitation.port);
  agent.coordinator = std::move(invitation);
}

// Listens on a free port under a fresh secret. We cannot know which of our addresses the others can reach.
Invitation open_doors(const Options& options, FrontSetup& front) {
  FoundPort found = find_free_port(options);
  front.listener = std::move(found.listener);
  front.secret = random_hex(32);
  Invitation invitation{.port = found.port, .secret = front.secret};
  const auto interfaces = local_interfaces();
  if (const auto chosen = match_interface(interfaces, options.iface))
    invitation.addresses.push_back(chosen->address.text());
  const auto by_name = resolve(local_host_name());
  if (!by_name.empty() && !by_name[0].is_loopback()) invitation.addresses.push_back(by_name[0].text());
  for (const auto& [name, address] : interfaces) {
    if (!address.is_loopback() && !address.is_link_local()) invitation.addresses.push_back(address.text());
  }
  invitation.addresses.emplace_back("localhost");
  return invitation;
}

Invitation open_doors_on_loopback(FrontSetup& front) {
  constexpr const char* kLoopback = "127.0.0.1";
  front.listener = listen_on(0, IpAddress::parse(kLoopback));
  if (!front.listener) throw system_failure("listen on loopback");
  front.secret = random_hex(32);
  return {{kLoopback}, port_of(front.listener.get()), front.secret};
}

FrontSetup set_up(const Launch& launch, const Cluster& cluster, const Alone& alone) {
  FrontSetup front{.agent = agent_setup(launch, alone.place, cluster.job_id, cluster.nodes),
                   .coordinator = coordinator_config(launch, cluster)};
  front.coordinator->started_the_agents = true;
  // To restart, check or watch a rank, we must know of Ctrl-C and Ctrl-Z ourselves.
  const Options& options = launch.options();
  const bool only_runs = options.max_restarts == 0 && !options.check && options.hang_timeout == Duration(0);
  front.agent->owns_terminal =
      front.agent->hello.rank_count == 1 && only_runs && ::tcgetpgrp(STDIN_FILENO) == ::getpgrp();
  return front;
}

void warn_if_open_to_all(const FrontSetup& front) {
  if (!front.secret.empty()) return;
  say(fmt::format("with no {}, anyone who can reach port {} can join this job, as with torchrun", kSecretVariable,
                  port_of(front.listener.get())));
}

void meet_at_endpoint(const Launch& launch, const Meeting& meeting, FrontSetup& front) {
  const Endpoint& endpoint = *meeting.endpoint;
  front.secret = find_secret(launch.environment());
  const bool is_here = is_this_machine(endpoint.host);
  // Behind a service or a translated address, node 0 does not have the endpoint's address itself.
  if (meeting.role == Meeting::Role::kCoordinator || (meeting.role == Meeting::Role::kFirstToListen && is_here)) {
    const auto loopback = names_loopback(endpoint.host) ? resolve(endpoint.host) : std::vector<IpAddress>();
    front.listener = listen_on(endpoint.port, loopback.empty() ? std::nullopt : std::optional(loopback[0]));
    // Whoever has the port will say what it is: this job's coordinator, another job's, or a stranger.
    if (!front.listener && errno != EADDRINUSE) {
      throw system_failure(fmt::format("listen on port {} of {}", endpoint.port, local_host_name()));
    }
  }
  if (!front.listener || !is_here) invite(*front.agent, {{endpoint.host}, endpoint.port, front.secret});
  if (front.listener && !names_loopback(endpoint.host)) warn_if_open_to_all(front);
}

FrontSetup set_up(const Launch& launch, const Cluster& cluster, const Meeting& meeting) {
  FrontSetup front{.agent = agent_setup(launch, meeting.place, cluster.job_id, cluster.nodes), .leave = meeting.leave};
  if (meeting.endpoint) {
    meet_at_endpoint(launch, meeting, front);
  } else if (meeting.role == Meeting::Role::kCoordinator) {
    const auto invitation = meeting.on_one_host ? open_doors_on_loopback(front) : open_doors(launch.options(), front);
    meeting.broadcast(encode_invitation(invitation), launch.join_timeout);
  } else {
    invite(*front.agent, decode_invitation(meeting.broadcast(std::nullopt, launch.join_timeout)));
  }
  front.agent->config.speaks = !front.listener && !meeting.shared_console;
  front.agent->config.shares_exit_code = !front.listener && meeting.shared_console;
  if (front.listener) {
    front.coordinator = coordinator_config(launch, cluster);
    front.coordinator->endpoint = meeting.endpoint;
    front.coordinator->started_together = meeting.shared_console;
    front.coordinator->ranks_take_port = meeting.ranks_take_port;
    if (meeting.master_port_is_taken) front.coordinator->user_environment.erase("MASTER_PORT");
  }
  return front;
}

FrontSetup set_up(const Launch& launch, const Cluster& cluster, const FanOut& fan_out) {
  FrontSetup front{.coordinator = coordinator_config(launch, cluster)};
  front.coordinator->started_the_agents = true;
  front.coordinator->may_queue = fan_out.may_queue;
  Briefing briefing{.invitation = open_doors(launch.options(), front),
                    .job_id = cluster.job_id,
                    .nodes = cluster.nodes,
                    .arguments = launch.arguments,
                    .directory = fan_out.carries_directory ? "" : std::filesystem::current_path(),
                    .environment = fan_out.environment,
                    .relay_output = fan_out.relay_output};
  // Options may have come from our site file or our variables, which the other hosts do not have.
  for (const auto& [name, setting] : launch.settings) {
    if (name != "topology") briefing.environment[variable_name(kOptionVariablePrefix, name)] = setting.value;
  }
  front.starters = {fan_out, cluster.hosts, std::move(briefing)};
  if (fan_out.own_node) {
    front.agent = agent_setup(launch, {.host = cluster.hosts.at(*fan_out.own_node), .index = fan_out.own_node},
                              cluster.job_id, cluster.nodes);
    front.agent->relay_output = fan_out.relay_output;
  }
  return front;
}

void announce(const Launch& launch, const Cluster& cluster) {
  if (!launch.without_effect.empty()) say("no effect in dlrun: " + join(launch.without_effect, ", "));
  if (launch.options().explain) say("running on " + printable(cluster.description));
  warn_of_slurms_limits(launch);
}

void take_part(const Launch& launch, const Cluster& cluster, Term& term, FrontSetup& front) {
  const Mandate& mandate = term.mandate();
  front.term = &term;
  front.leave = [&term] { term.resign(); };
  front.agent->tether = &term.tether();
  front.agent->config.speaks = !mandate.is_ours;
  if (!mandate.is_ours) {
    front.listener.reset();
    invite(*front.agent, {mandate.office.invitation.addresses, mandate.office.invitation.port, front.secret});
    return;
  }
  front.coordinator = coordinator_config(launch, cluster, mandate.state.run_name);
  front.coordinator->progress = mandate.state.progress;
  front.coordinator->last_failure = mandate.last_failure;
  // The other survivors are asking etcd already.
  if (mandate.state.progress.starts > 0) {
    front.coordinator->last_call = std::min(launch.last_call, 4 * poll_interval(launch.lease_time));
  }
  warn_if_open_to_all(front);
}

// A front for each coordinator that the job has in its time.
[[noreturn]] void run_through_etcd(const Launch& launch, const Cluster& cluster, const Place& place) {
  announce(launch, cluster);
  block_signals(relayed_signals(launch));
  Election election(launch, cluster.nodes);
  for (;;) {
    FrontSetup front{.agent = agent_setup(launch, place, cluster.job_id, cluster.nodes)};
    Candidate candidate{front.agent->hello.host, open_doors(launch.options(), front), make_run_name(cluster.job_id)};
    auto& addresses = candidate.invitation.addresses;
    if (!launch.local_addr.empty()) addresses.insert(addresses.begin(), launch.local_addr);
    front.secret = find_secret(launch.environment());
    const auto outcome = election.campaign(candidate);
    if (const auto* verdict = std::get_if<Verdict>(&outcome)) {
      for (const auto& line : verdict->report) say(printable(line));
      ::_exit(verdict->exit_code);
    }
    Term term(election.job(), std::get<Mandate>(outcome), cluster.nodes.min < cluster.nodes.max);
    take_part(launch, cluster, term, front);
    try {
      run_front(launch, std::move(front));
    } catch (const TermEnded&) {
      term.end(candidate.host);
    }
    election.remember(term);
    unblock_signals(launch.stop_signals);  // With no rank to stop, they may simply end us.
  }
}

}  // namespace

void run_launch(const Launch& launch, const Cluster& cluster) {
  if (const auto* meeting = std::get_if<Meeting>(&cluster.start); meeting && launch.query.rdzv_backend == "etcd") {
    run_through_etcd(launch, cluster, meeting->place);
  }
  FrontSetup front = std::visit([&](const auto& start) { return set_up(launch, cluster, start); }, cluster.start);
  if (front.coordinator || front.agent->config.speaks) announce(launch, cluster);
  run_front(launch, std::move(front));
}

void run_started_agent(const Launch& launch, ReceivedBriefing received) {
  Briefing& briefing = received.briefing;
  StartedTask task{.place = {.host = briefing.host, .index = briefing.index}};
  if (briefing.index < 0) {
    const auto found = place_of_started_task(launch.environment());
    if (!found) exit_discarding_input();
    task = *found;
  }
  const NodeRange agents = briefing.nodes.max > 0 ? briefing.nodes : NodeRange{task.agent_count, task.agent_count};
  FrontSetup front{.agent = agent_setup(launch, task.place, briefing.job_id, agents),
                   .lifeline = std::move(received.lifeline)};
  front.agent->relay_output = briefing.relay_output;
  front.agent->config.started_by_coordinator = true;
  // The address from which we were started is the likeliest to work.
  auto& addresses = briefing.invitation.addresses;
  for (const char* name : {"SSH_CONNECTION", "SLURM_LAUNCH_NODE_IPADDR"}) {
    const std::string value = lookup(launch.environment(), name).value_or("");
    const std::string origin = value.substr(0, value.find(' '));
    const auto found = std::find(addresses.begin(), addresses.end(), origin);
    if (launch.options().iface.empty() && found != addresses.end()) std::rotate(addresses.begin(), found, found + 1);
  }
  invite(*front.agent, std::move(briefing.invitation));
  run_front(launch, std::move(front));
}

}  // namespace dlrun
