// The event loop of a simulated main process, and then its lease thread. Functions have the names of the real ones.
#include "simulated_main_process.hpp"

#include "supervise/session/etcd_startup.hpp"

namespace dlrun {

SimulatedMainProcess::SimulatedMainProcess(const NodeContext& node, Fiber& main_thread, const JobKeys& job,
                                           const ElectionResult& elected)
    : node_(node),
      testbed_(node.testbed),
      main_thread_(main_thread),
      keeper_(job, elected, node.nodes.min < node.nodes.max, lease_deadline_, *this),
      agent_(testbed_, hello_from(node.host, node.nodes),
             {.grace = node.launch.options().grace,
              .coordinator = "the coordinator on " + elected.state.coordinator_host,
              .has_own_console = !elected.is_ours}),
      lease_thread_(testbed_.scheduler, node.stuck_until, [this] { follow_lease_deadline(); }) {
  agent_.has_console = true;
  agent_.on_exit = [this] {
    if (dialer_) dialer_->stop();
    post([this] { on_agent_ended(); });
  };
  if (elected.is_ours) {
    lead();
  } else {
    follow();
  }
  agent_.watch(lease_deadline_);
}

void SimulatedMainProcess::lead() {
  const Launch& launch = node_.launch;
  CoordinatorConfig config;
  config.options = launch.options();
  config.run_id = config.run_name = keeper_.elected().state.run_name;
  config.rules.framework = config.options.framework;
  config.rules.agents = node_.nodes;
  config.rules.spares = config.options.spares;
  config.join_timeout = launch.join_timeout;
  config.last_call = launch.last_call;
  config.own_host = node_.host;
  continue_from(keeper_.elected(), config);

  const int port = keeper_.elected().leader.contact.port;
  const Executor executor = [this](Scheduler::Action action) { post(std::move(action)); };
  coordinator_.emplace(testbed_, node_.host, config, executor);
  coordinator_->on_finished = [this](const Verdict& verdict) { on_finished(verdict); };
  coordinator_->is_start_recorded = [this] { return keeper_.may_start_ranks(); };
  coordinator_->on_event = [this](const JobEvent& event) {
    keeper_.on_event(event);
    lease_thread_.wake();
    check_lease_next();
  };
  const Network::Acceptor admit = [this](SimulatedSocket& socket) { coordinator_->admit(socket); };
  testbed_.network.listeners[{node_.host, port}] = [this, executor, admit](SimulatedSocket& socket) {
    callers_.push_back(&socket);
    socket.executor = executor;
    post([this, &socket, admit] { answer_handshake(testbed_, socket, Testbed::kSecret, admit); });
  };
  agent_.join(testbed_.network.connect(node_.host, node_.host, port, admit));
  watch_lease();
}

void SimulatedMainProcess::follow() {
  CoordinatorContact contact = keeper_.elected().leader.contact;
  contact.secret = Testbed::kSecret;
  dialer_.emplace(testbed_, node_.host, contact, node_.launch.join_timeout);
  dialer_->on_connected = [this](SimulatedSocket& socket) { agent_.join(socket); };
  dialer_->on_error = [this](const Error& error) {
    say(error.what());
    agent_.exit(error.exit_code());
  };
}

std::optional<int> SimulatedMainProcess::run() {
  while (!lease_has_ended_ && !has_ended()) {
    if (events_.empty()) {
      Fiber::wait(verdict_ ? std::optional(now() + std::chrono::seconds(1)) : std::nullopt);
      continue;
    }
    const Scheduler::Action event = std::move(events_.front());
    events_.pop_front();
    event();
  }
  kill_all();
  if (!lease_has_ended_) {
    for (const auto& line : verdict_->report) say(line);
    return verdict_->exit_code;
  }
  join_lease_thread();
  if (const auto error = keeper_.stop_error()) {
    resign();
    throw Error(*error);
  }
  keeper_.say_why_ranks_stopped(node_.host);
  return std::nullopt;
}

bool SimulatedMainProcess::has_ended() const {
  if (!verdict_ || !agent_has_ended_) return false;
  const bool is_cut_short = verdict_->cause.kind == Cause::Kind::kRequested;
  const Duration limit = is_cut_short ? std::chrono::seconds(5) : node_.launch.options().node_timeout;
  return !coordinator_ || coordinator_->all_has_arrived() || now() >= ended_at_ + limit;
}

void SimulatedMainProcess::send_stop_signal(int signal) {
  unread_signal_ = signal;
  post([this, signal] {
    unread_signal_ = 0;
    const bool hands_over = keeper_.on_stop_signal(signal) && !agent_has_ended_;
    if (coordinator_ && !hands_over) {
      (*coordinator_)->request_stop(signal);
      coordinator_->set_timer();
    } else {
      agent_.on_stop_signal(signal);
    }
  });
}

void SimulatedMainProcess::lose_power() {
  is_running_ = false;
  agent_.lose_power();
  if (dialer_) dialer_->stop();
}

void SimulatedMainProcess::post(Scheduler::Action action) {
  events_.push_back(std::move(action));
  main_thread_.wake();
}

void SimulatedMainProcess::watch_lease() {
  if (!is_running_) return;
  if (keeper_.must_step_down()) check_lease_next();  // Looking first saves a switch of fibers at almost every tick.
  lease_timer_.after(LeaseDeadline::kCheckInterval, [this] { watch_lease(); });
}

// The real event loop runs a timer that is due before it reads answers to what it has only just sent. A hand-over
// relies on that: the leader must step down before its coordinator starts the next attempt.
void SimulatedMainProcess::check_lease_next() {
  post([this] { lease_has_ended_ = keeper_.must_step_down(); });
}

void SimulatedMainProcess::on_agent_ended() {
  agent_has_ended_ = true;
  lease_has_ended_ = keeper_.agent_lost_leader();
  if (!lease_has_ended_ && !coordinator_) on_finished({*agent_.exit_code, {}});
}

void SimulatedMainProcess::on_finished(const Verdict& verdict) {
  if (verdict_ || keeper_.must_step_down()) return;
  verdict_ = verdict;
  ended_at_ = now();
  resign();
}

// The sockets close only after this node's ranks have ended.
void SimulatedMainProcess::kill_all() {
  agent_.exit(kExitFailure);
  while (!agent_.exit_code) Fiber::wait();
  is_running_ = false;
  if (!coordinator_) return;
  testbed_.network.listeners.erase({node_.host, keeper_.elected().leader.contact.port});
  coordinator_->close_sockets();
  for (SimulatedSocket* socket : callers_) socket->close();
}

void SimulatedMainProcess::follow_lease_deadline() {
  while (!is_joining_) {
    if (const auto deadline = keeper_.deadline(); deadline && *deadline <= now()) {
      keeper_.on_deadline();
    } else {
      Fiber::wait(deadline);
    }
  }
  main_thread_.wake();
}

void SimulatedMainProcess::join_lease_thread() {
  is_joining_ = true;
  lease_thread_.wake();
  while (!lease_thread_.has_ended()) Fiber::wait();
}

void SimulatedMainProcess::resign() {
  join_lease_thread();
  keeper_.resign();
  while (const auto deadline = keeper_.deadline()) {
    Fiber::sleep_until(*deadline);
    keeper_.on_deadline();
  }
}

void SimulatedMainProcess::wake_both_threads() {
  main_thread_.wake();
  lease_thread_.wake();
}

void SimulatedMainProcess::call_unlocked(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error&) {
    wake_both_threads();
    throw;
  }
  wake_both_threads();
}

}  // namespace dlrun
