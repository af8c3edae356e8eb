#include "supervise/coordinator.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/error.hpp"
#include "dlrun/framework.hpp"
#include "dlrun/hostlist.hpp"
#include "dlrun/master.hpp"
#include "dlrun/text.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstWaitingNotice = 5s;

// A rank that has raised closes its sockets well before it exits, so its peers are often heard of first.
constexpr Duration kWaitForCause = 5s;

// On top of the grace: an agent's time to kill its ranks and write their output.
constexpr Duration kWaitForIdle = 20s;

constexpr std::size_t kMaxNotices = 100;

}  // namespace

Coordinator::Coordinator(CoordinatorConfig config, CoordinatorEffects& effects)
    : config_(std::move(config)), effects_(effects), roster_(config_.rules), gathering_since_(effects.now()) {
  if (!config_.may_queue) deadline_ = gathering_since_ + std::min(kFirstWaitingNotice, config_.join_timeout);
}

void Coordinator::on_hello(AgentId agent, Member member) {
  const auto objection = phase_ == Phase::kFinished ? "the job has ended" : roster_.admit(agent, std::move(member));
  if (objection) {
    effects_.send(agent,
                  {attempt_, Finish{kExitUsage, {"refused by the coordinator: " + *objection}, /*refused=*/true}});
    effects_.disconnect(agent);
    if (phase_ != Phase::kFinished) say_once("refused a node: " + *objection);
    return;
  }
  if (phase_ != Phase::kGathering) return;
  if (!deadline_) {
    gathering_since_ = effects_.now();
    deadline_ = gathering_since_ + std::min(kFirstWaitingNotice, config_.join_timeout);
  }
  if (roster_.is_complete()) prepare();
}

void Coordinator::on_message(AgentId agent, const Message& message) {
  if (phase_ == Phase::kFinished || !has_member(agent)) return;
  const bool is_current = message.attempt == attempt_;
  const auto handle = Overloaded{
      [&](const Notice& notice) { say_once(printable(notice.text)); },
      [&](const Stop& stop) {
        if (phase_ != Phase::kGathering || config_.started_the_agents) request_stop(std::clamp(stop.signal, 1, 64));
      },
      [&](const Fault& fault) {
        blame_.fault(std::clamp(fault.exit_code, 1, 255), printable(fault.text));
        react_to_failure();
      },
      [&](const Ready& ready) {
        if (!is_current || phase_ != Phase::kPreparing || awaited_.erase(agent) == 0) return;
        if (agent == seating_.seats[0].agent && !ready.ports.empty()) master_.port = ready.ports[0];
        if (awaited_.empty()) start();
      },
      [&](const RankEnded& ended) {
        if (!is_current || !awaited_.contains(agent) || phase_ == Phase::kPreparing) return;
        blame_.rank_ended(ended, member(agent).hello.host);
        react_to_failure();
      },
      [&](const Idle&) {
        if (!is_current || phase_ == Phase::kPreparing || awaited_.erase(agent) == 0) return;
        end_attempt_if_idle();
      },
      [](const auto& /*not meant for a coordinator*/) {},
  };
  std::visit(handle, message.body);
}

void Coordinator::on_lost(AgentId agent, const std::string& reason) {
  if (phase_ == Phase::kFinished || !has_member(agent)) return;
  const std::string text = fmt::format("lost {}: its agent {}", member(agent).name(), reason);
  if (phase_ == Phase::kGathering && !config_.started_the_agents) {
    effects_.say(text + "; waiting for it to come back");
    roster_.remove(agent);
    return;
  }
  const bool was_needed = awaited_.erase(agent) > 0 || phase_ == Phase::kGathering || phase_ == Phase::kPreparing;
  if (!was_needed) return;  // Its ranks had all ended.
  // While stopping for a known cause, a node that goes away changes nothing.
  if (phase_ != Phase::kStopping || !blame_.has_cause()) blame_.fault(kExitFailure, text);
  react_to_failure();
  end_attempt_if_idle();
}

void Coordinator::on_starter_ended(std::optional<int> index, const std::string& how) {
  if (phase_ == Phase::kGathering) {
    const bool is_named = index && *index < std::ssize(config_.rules.hosts);
    finish({kExitFailure,
            {fmt::format("could not start {}: {}", is_named ? "dlrun on " + config_.rules.hosts[*index] : "the nodes",
                         how)}});
  }
  // Later, an agent's own connection says whether it lives.
}

void Coordinator::request_stop(int signal) {
  if (phase_ == Phase::kFinished) return;
  if (requested_signal_ == 0 && phase_ != Phase::kStopping) requested_signal_ = signal;
  if (phase_ == Phase::kStopping) {
    if (signal == SIGKILL) broadcast(Stop{SIGKILL, true});
  } else {
    stop({signal, true});
  }
}

void Coordinator::relay(int signal) {
  if (phase_ == Phase::kRunning || phase_ == Phase::kStopping) broadcast(Relay{signal});
}

void Coordinator::on_deadline() {
  deadline_.reset();
  switch (phase_) {
    case Phase::kGathering:
      report_waiting();
      break;
    case Phase::kRunning:
      stop({SIGTERM, false});
      break;
    case Phase::kPreparing:
    case Phase::kStopping:
      give_up_on_busy_agents();
      break;
    case Phase::kFinished:
      break;
  }
}

void Coordinator::report_waiting() {
  const auto waited = effects_.now() - gathering_since_;
  if (waited >= config_.join_timeout) {
    finish({kExitTimeout,
            {fmt::format("gave up after {} waiting for {}", format_duration(config_.join_timeout),
                         roster_.describe_missing())}});
    return;
  }
  const std::string text = "waiting for " + roster_.describe_missing();
  effects_.say(text);
  if (!config_.started_the_agents) broadcast(Notice{text});
  deadline_ = gathering_since_ +
              std::min<Clock::duration>(waited + std::min<Clock::duration>(2 * waited, 120s), config_.join_timeout);
}

void Coordinator::prepare() {
  phase_ = Phase::kPreparing;
  deadline_ = effects_.now() + config_.join_timeout;
  seating_ = roster_.seat();
  if (config_.ranks_take_port) effects_.stop_listening();
  try {
    const auto wishes =
        master_wishes(config_.options, config_.user_environment, seating_.nodes[0].host, seating_.several_hosts);
    if (wishes.notice) say_once(*wishes.notice);
    master_ = {wishes.address ? *wishes.address : master_address(),
               config_.ranks_take_port ? config_.endpoint->port : wishes.port.value_or(0)};
    find_framework(config_.options.framework).layout({.options = config_.options, .nodes = seating_.nodes});
  } catch (const Error& error) {
    finish({error.exit_code(), {error.what()}});
    return;
  }
  for (const Seat& seat : seating_.seats) {
    const bool is_master = seat.first_rank == 0;
    awaited_.insert(seat.agent);
    effects_.send(seat.agent, {attempt_, Prepare{.node_rank_count = seating_.nodes[seat.node].rank_count,
                                                 .ports_to_find = is_master && master_.port == 0 ? 1 : 0,
                                                 .port_to_check = is_master ? master_.port : 0}});
  }
}

void Coordinator::start() {
  phase_ = Phase::kRunning;
  deadline_.reset();
  const auto [hosts, rank_counts] = fold_nodes(seating_.nodes);
  for (const Seat& seat : seating_.seats) {
    awaited_.insert(seat.agent);
    effects_.send(seat.agent,
                  {attempt_, Start{config_.run_id, config_.run_name, hosts, rank_counts, master_.address, master_.port,
                                   neighbour_of(seat), seat.node, seat.first_rank, seat.first_local_rank}});
  }
}

void Coordinator::react_to_failure() {
  if (!blame_.has_failure() || phase_ == Phase::kStopping || phase_ == Phase::kFinished) return;
  if (blame_.has_cause()) {
    stop({SIGTERM, false});
  } else if (!deadline_) {
    deadline_ = effects_.now() + kWaitForCause;
  }
}

void Coordinator::stop(Stop order) {
  if (phase_ != Phase::kRunning) awaited_.clear();  // No rank has been started.
  phase_ = Phase::kStopping;
  deadline_ = effects_.now() + config_.options.grace + kWaitForIdle;
  for (const AgentId agent : awaited_) effects_.send(agent, {attempt_, order});
  end_attempt_if_idle();
}

void Coordinator::give_up_on_busy_agents() {
  std::vector<std::string> hosts;
  for (const AgentId agent : std::exchange(awaited_, {})) hosts.push_back(member(agent).hello.host);
  const std::string text = fmt::format("no answer from dlrun on {}; its ranks may still be running", fold_hosts(hosts));
  if (phase_ == Phase::kPreparing) {
    finish({kExitTimeout, {text}});
    return;
  }
  effects_.say(text);
  end_attempt_if_idle();
}

void Coordinator::end_attempt_if_idle() {
  if (!awaited_.empty() || (phase_ != Phase::kRunning && phase_ != Phase::kStopping)) return;
  if (requested_signal_ != 0) {
    finish({128 + requested_signal_, {"stopped by " + signal_name(requested_signal_)}});
  } else {
    finish(blame_.verdict());
  }
}

void Coordinator::finish(const Verdict& verdict) {
  phase_ = Phase::kFinished;
  deadline_.reset();
  broadcast(Finish{verdict.exit_code, verdict.report});
  effects_.finish(verdict);
}

void Coordinator::say_once(const std::string& text) {
  if (said_.size() < kMaxNotices && said_.insert(text).second) effects_.say(text);
}

void Coordinator::broadcast(const Body& body) {
  for (const auto& [agent, member] : roster_.members()) effects_.send(agent, {attempt_, body});
}

std::string Coordinator::master_address() const {
  const Member& master = member(seating_.seats[0].agent);
  if (!master.hello.address.empty()) return master.hello.address;
  if (!master.address.empty()) return effects_.name_or_address(master.hello.host, master.address);
  // Rank 0 is on our own host, and the others have just shown how to reach that.
  if (config_.endpoint && (!seating_.remote || !names_loopback(config_.endpoint->host))) return config_.endpoint->host;
  return seating_.remote ? effects_.name_or_address(master.hello.host, seating_.remote->dialled) : "127.0.0.1";
}

std::string Coordinator::neighbour_of(const Seat& seat) const {
  if (!seating_.several_hosts) return "";
  const Member& own = member(seat.agent);
  return own.address.empty() ? seating_.remote->address : own.dialled;
}

}  // namespace dlrun
