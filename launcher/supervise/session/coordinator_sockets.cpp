#include "supervise/session/coordinator_sockets.hpp"

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/interface.hpp"
#include "io/child_process.hpp"
#include "io/port_finder.hpp"
#include "supervise/protocol/job_event.hpp"

#include <algorithm>

namespace dlrun {

CoordinatorSockets::CoordinatorSockets(EventLoop& loop, Console& console, CoordinatorConfig config,
                                       FindLogDirectory find_log_directory,
                                       std::function<void(const Verdict&)> finished)
    : loop_(loop),
      console_(console),
      finished_(std::move(finished)),
      find_log_directory_(std::move(find_log_directory)),
      run_id_(config.run_id),
      run_name_(config.run_name),
      allocation_(config.allocation),
      timer_(loop),
      options_(config.options),
      ranks_take_port_(config.ranks_take_port),
      coordinator_(std::move(config), *this) {
  if (!run_id_.starts_with(slurm::kJobToCome)) open_record({});
  tell([](Coordinator& /*which has a deadline from the start*/) {});
}

void CoordinatorSockets::open_record(const Environment& job) {
  const auto find_log_directory = std::exchange(find_log_directory_, nullptr);
  if (!find_log_directory) return;
  if (const auto id = parse_number(lookup(job, "SLURM_JOB_ID").value_or(""))) {
    for (std::string* name : {&run_id_, &run_name_})
      name->replace(0, slurm::kJobToCome.size(), fmt::format("{}-", *id));
    coordinator_.rename_run(run_id_, run_name_);
  }
  const std::string directory = find_log_directory(run_name_, job);
  if (!directory.empty()) record_ = std::make_unique<RecordWriter>(loop_, directory, run_id_, allocation_);
}

void CoordinatorSockets::listen(FileDescriptor socket, const std::string& secret) {
  if (ranks_take_port_ && !listens_on_loopback(socket.get())) {
    FoundPort found = find_free_port(options_);
    links_.set_port_for_resuming(found.port);
    second_listener_ = make_listener(std::move(found.listener), secret);
  }
  listener_ = make_listener(std::move(socket), secret);
}

std::unique_ptr<Listener> CoordinatorSockets::make_listener(FileDescriptor socket, const std::string& secret) {
  const auto refused = [this](const std::string& text) {
    tell([&](Coordinator& coordinator) { coordinator.say_once("refused a node: " + text); });
  };
  return std::make_unique<Listener>(
      loop_, std::move(socket), secret,
      Listener::Handlers{[this](auto connection) { admit(std::move(connection)); }, refused});
}

void CoordinatorSockets::adopt(FileDescriptor socket) { admit(std::make_shared<Connection>(loop_, std::move(socket))); }

void CoordinatorSockets::tell(const std::function<void(Coordinator&)>& event) {
  event(coordinator_);
  if (std::exchange(timer_due_, coordinator_.deadline()) == coordinator_.deadline()) return;
  if (timer_due_) {
    timer_.at(*timer_due_, [this] {
      timer_due_.reset();
      tell([](Coordinator& coordinator) { coordinator.on_deadline(); });
    });
  } else {
    timer_.cancel();
  }
}

void CoordinatorSockets::admit(std::shared_ptr<Connection> connection) {
  const ConnectionId id = next_connection_++;
  const auto closed = [this, id](LinkEnd end, const std::string& reason) {
    peers_.erase(id);
    tell([&](Coordinator& /*through the links*/) { links_.on_closed(id, end, reason); });
  };
  connection->receive({[this, id](Message message) { hear(id, std::move(message)); }, closed});
  Peer& peer = peers_[id] = {std::move(connection), std::make_unique<Timer>(loop_)};
  // An agent dials again after this, but our own agent could not.
  if (listener_ && id > 0)
    peer.hello_timeout->after(kHandshakeTimeout, [this, id] { close(id, /*is_orderly=*/false); });
}

void CoordinatorSockets::hear(ConnectionId id, Message message) {
  const auto* hello = std::get_if<Hello>(&message.body);
  if (hello == nullptr) {
    tell([&](Coordinator& /*through the links*/) { links_.on_message(id, std::move(message)); });
    return;
  }
  Peer& peer = peers_.at(id);
  peer.hello_timeout.reset();
  open_record(hello->slurm_job);
  const Member seen{{}, peer.connection->peer_address(), peer.connection->own_address()};
  const bool is_first = !coordinator_.has_members();
  tell([&](Coordinator& /*through the links*/) { links_.on_hello(id, message, seen); });
  if (!is_first || !coordinator_.has_members()) return;
  require_descriptors(hello->min_agents, 1);
  if (const auto shortage = find_descriptor_shortage(hello->max_agents, 1)) say("warning: " + *shortage);
}

void CoordinatorSockets::transmit(ConnectionId connection, const Message& message) {
  if (const auto found = peers_.find(connection); found != peers_.end()) found->second.connection->send(message);
}

void CoordinatorSockets::close(ConnectionId connection, bool is_orderly) {
  const auto found = peers_.extract(connection);
  if (found && !is_orderly) found.mapped().connection->reset_on_close();
}

void CoordinatorSockets::write_output(AgentId agent, Output output) {
  console_.write(std::move(output), [this, agent] { send(agent, {.body = OutputWritten{}}); });
}

void CoordinatorSockets::read_input(AgentId agent, AskInput request) {
  input_.read([this, agent, request](std::string line) {
    send(agent, {.body = Input{request.rank, std::move(line)}});
  });
}

void CoordinatorSockets::stop_listening() {
  links_.stop_admitting();
  if (ranks_take_port_ || !links_.has_remote_agents()) listener_.reset();
}

void CoordinatorSockets::when_all_has_arrived(Callback arrived) {
  arrived_ = std::move(arrived);
  check_arrival();
}

// Looking after each message would take time that grows with the square of the agents.
void CoordinatorSockets::check_arrival() {
  if (links_.all_has_arrived()) {
    arrived_();
  } else {
    arrival_timer_.after(arrival_pause_ = std::min(2 * arrival_pause_, Duration(100)), [this] { check_arrival(); });
  }
}

std::string CoordinatorSockets::name_or_address(const std::string& name, const std::string& address) {
  return dlrun::name_or_address(name, address);
}

std::string CoordinatorSockets::numeric_address(const std::string& host) { return dlrun::numeric_address(host, {}); }

void CoordinatorSockets::record(const JobEvent& event) {
  if (observer_) observer_(event);
  if (event.kind == JobEvent::Kind::kAttemptStarted) input_.forget_readers();
  open_record({});
  if (record_) record_->add(event);
}

void CoordinatorSockets::signalled(int signal, bool may_be_slurms) {
  if (signal_observer_) signal_observer_(signal, may_be_slurms);
}

void CoordinatorSockets::flush_record(Callback flushed) {
  if (!record_) {
    flushed();
    return;
  }
  record_->flush([this, flushed = std::move(flushed)](const std::optional<std::string>& notice) {
    if (notice) say(*notice);
    flushed();
  });
}

}  // namespace dlrun
