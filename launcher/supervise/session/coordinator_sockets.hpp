// Connects the Coordinator state machine to sockets, a timer, the console and the run's record. Runs in the main
// process.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/coordinator/agent_links.hpp"
#include "supervise/coordinator/coordinator.hpp"
#include "supervise/output/console.hpp"
#include "supervise/output/input_lines.hpp"
#include "supervise/output/record_writer.hpp"
#include "supervise/protocol/job_event.hpp"
#include "supervise/protocol/listener.hpp"
#include "supervise/session/inspectors.hpp"

namespace dlrun {

class CoordinatorSockets final : private CoordinatorEffects, private AgentLinksEffects {
 public:
  // Empty for no logs. `job` is as in Hello::slurm_job.
  using FindLogDirectory = std::function<std::string(const std::string& run_name, const Environment& job)>;

  CoordinatorSockets(EventLoop& loop, Console& console, CoordinatorConfig config, FindLogDirectory find_log_directory,
                     std::function<void(const Verdict&)> finished);

  void listen(FileDescriptor socket, const std::string& secret);

  // `observer` hears of each event before any agent does.
  void observe(std::function<void(const JobEvent&)> observer) { observer_ = std::move(observer); }

  // `observer` hears of each signal that reaches the job from outside.
  void observe_signals(std::function<void(int, bool)> observer) { signal_observer_ = std::move(observer); }

  void record(const JobEvent& event) override;

  // No rank of an attempt starts until this is true.
  void start_ranks_when(std::function<bool()> condition) { may_start_ranks_ = std::move(condition); }

  // An agent that needs no proof, since we have forked it.
  void adopt(FileDescriptor socket);

  // Every call of the coordinator goes through here, so that the timer always follows its deadline.
  void tell(const std::function<void(Coordinator&)>& event);

  // Calls back once each agent on another host has all that was sent to it.
  void when_all_has_arrived(Callback arrived);

  // Calls back when the run's record is written, or has been said to be incomplete.
  void flush_record(Callback flushed);

 private:
  struct Peer {
    std::shared_ptr<Connection> connection;
    std::unique_ptr<Timer> hello_timeout;
  };

  std::unique_ptr<Listener> make_listener(FileDescriptor socket, const std::string& secret);
  void admit(std::shared_ptr<Connection> connection);
  void hear(ConnectionId id, Message message);
  void check_arrival();
  void open_record(const Environment& job);

  void transmit(ConnectionId connection, const Message& message) override;
  void close(ConnectionId connection, bool is_orderly) override;
  void write_output(AgentId agent, Output output) override;
  void read_input(AgentId agent, AskInput request) override;

  Clock::time_point now() const override { return Clock::now(); }
  void send(AgentId agent, const Message& message) override { links_.send(agent, message); }
  void disconnect(AgentId agent) override { links_.disconnect(agent); }
  void stop_listening() override;
  void say(const std::string& text) override { console_.say(text); }
  std::string name_or_address(const std::string& name, const std::string& address) override;
  std::string numeric_address(const std::string& host) override;
  void signalled(int signal, bool may_be_slurms) override;
  bool may_start_ranks() const override { return !may_start_ranks_ || may_start_ranks_(); }
  void inspected(const Evidence& evidence) override { inspectors_.pass_on(evidence); }
  void finish(const Verdict& verdict) override { finished_(verdict); }

  EventLoop& loop_;
  Console& console_;
  std::function<void(const Verdict&)> finished_;
  std::function<void(const JobEvent&)> observer_;
  std::function<void(int, bool)> signal_observer_;
  std::function<bool()> may_start_ranks_;
  FindLogDirectory find_log_directory_;  // Until the record is open.
  std::string run_id_;
  std::string run_name_;
  int allocation_;
  std::unique_ptr<RecordWriter> record_;
  Timer timer_;
  std::optional<Clock::time_point> timer_due_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Listener> second_listener_;  // For agents that resume, if the ranks take the first one's port.
  std::map<ConnectionId, Peer> peers_;
  ConnectionId next_connection_ = 0;
  Timer arrival_timer_{loop_};
  Duration arrival_pause_{1};
  Callback arrived_;
  InputLines input_{loop_};
  Options options_;
  bool ranks_take_port_;
  Coordinator coordinator_;
  AgentLinks links_{coordinator_, options_.node_timeout, *this};
  Inspectors inspectors_{loop_, [this] { return coordinator_.describe_run(); },
                         [this](AskEvidence question) { coordinator_.inspect(question); }};
};

}  // namespace dlrun
