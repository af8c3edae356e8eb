#include "supervise/agent/agent_process.hpp"

#include <unistd.h>

#include <algorithm>

#include "clusters/slurm/batch_job.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/notice_filter.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "io/child_process.hpp"
#include "io/proc_files.hpp"
#include "supervise/agent/node_runner.hpp"
#include "supervise/agent/slurm_signals.hpp"
#include "supervise/output/console.hpp"
#include "supervise/output/output_relay.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// One signal can reach us by several ways: from a scheduler, through the main process, from the coordinator.
constexpr Duration kEchoWindow = 500ms;

// How long a reader that has stalled can hold up a job that was told to stop.
constexpr Duration kLastWriteTimeout = 5s;

bool contains(const std::vector<int>& signals, int signal) {
  return std::find(signals.begin(), signals.end(), signal) != signals.end();
}

class AgentProcess final : public AgentEffects {
 public:
  AgentProcess(const Launch& launch, AgentSetup setup, FileDescriptor parent_pipe)
      : launch_(launch),
        setup_(std::move(setup)),
        parent_pipe_(loop_, std::move(parent_pipe)),
        agent_(setup_.config, *this) {}

  [[noreturn]] void run() {
    std::vector<int> watched = launch_.stop_signals;
    for (const int signal : relayed_signals(launch_)) watched.push_back(signal);
    watched.push_back(SIGCHLD);
    const SignalWatch signals(loop_, watched, [this, &signals](int signal, bool /*from_terminal*/) {
      if (in_slurm_job_ && signal != SIGCHLD) slurm_signals_.note(signal, signals.sender());
      on_signal(signal, signal != SIGCHLD && is_slurmstepd(signals.sender()));
    });
    parent_pipe_.when_readable([this] { read_parent_pipe(); });
    try {
      if (setup_.lease_deadline != nullptr) watch_lease_deadline();
      meet_coordinator();
      loop_.run();
    } catch (const std::exception& error) {
      dlrun::say(error.what());
      exit_code_ = exit_code_of(error);
    }
    end_now(exit_code_);
  }

 private:
  void meet_coordinator() {
    has_own_coordinator_ = std::holds_alternative<FileDescriptor>(setup_.coordinator);
    const Options& options = launch_.options();
    const bool may_be_replaced = options.spares > 0 || setup_.hello.min_agents < setup_.hello.max_agents;
    LinkSockets::Handlers handlers{
        .deliver = [this](const Message& message) { on_message(message); },
        .abandon =
            [this](std::optional<int> attempt) {
              agent_.abandon(attempt);
              follow_deadline();
            },
        .lose_coordinator = [this](const std::string& reason) { on_coordinator_lost(reason); },
        .connected =
            [this] {
              if (setup_.lease_deadline != nullptr) setup_.lease_deadline->has_joined = true;
            },
        .waiting =
            [this](const std::string& text) {
              if (setup_.config.has_own_console || setup_.config.started_by_coordinator) say(text);
            }};
    link_.emplace(loop_, std::move(setup_.coordinator), setup_.hello, launch_.join_timeout,
                  may_be_replaced && !has_own_coordinator_ ? std::optional(options.port_range) : std::nullopt,
                  std::move(handlers));
    for (const auto& text : setup_.notices) notice(text);
  }

  void watch_lease_deadline() {
    if (exiting_) return;
    if (setup_.lease_deadline->check_expired(Clock::now())) end_now(kExitFailure);
    lease_timer_.after(LeaseDeadline::kCheckInterval, [this] { watch_lease_deadline(); });
  }

  void on_message(const Message& message) {
    if (std::holds_alternative<OutputWritten>(message.body)) {
      ++relayed_writes_;
      relay_.on_written();
      return;
    }
    if (const auto* input = std::get_if<Input>(&message.body)) node_.deliver(*input);
    if (const auto* stop = std::get_if<Stop>(&message.body)) {
      on_signal(SIGCHLD);  // A rank that has died already is not one that we stopped.
      if (stop->requested) limit_last_writes(stop->signal, stop->is_slurms);
    }
    agent_.on_message(message);
    follow_deadline();
  }

  void on_coordinator_lost(const std::string& reason) {
    if (setup_.lease_deadline != nullptr && !exiting_) setup_.lease_deadline->lost_coordinator = true;
    setup_.relay_output = false;
    relay_.divert([this](Output output, Callback written) { show(std::move(output), std::move(written)); });
    // The coordinator was in our own main process, so that has died.
    if (has_own_coordinator_ && !exiting_) end_now(kExitFailure);
    if (!in_slurm_job_) {
      agent_.on_coordinator_lost(reason);
      return;
    }
    // When Slurm ends a job, the coordinator dies with the batch script while the ranks still have KillWait.
    loss_timer_.after(SlurmSignals::kLag, [this, reason] { agent_.on_coordinator_lost(reason, told_to_stop_); });
  }

  void read_parent_pipe() {
    unsigned char signal = 0;
    const ssize_t count = ::read(parent_pipe_.fd(), &signal, 1);
    if (count == 0) end_now(kExitFailure);
    if (count == 1) on_signal(signal & ~kSentBySlurm, (signal & kSentBySlurm) != 0);
    parent_pipe_.when_readable([this] { read_parent_pipe(); });
  }

  void on_signal(int signal, bool is_slurms = false) {
    if (signal == SIGCHLD) {
      node_.reap([this](RankExit ended) { agent_.on_rank_ended(std::move(ended)); });
      agent_.on_children_ended();
    } else if (signal != SIGKILL && !contains(launch_.stop_signals, signal)) {
      agent_.relay(signal);
    } else if (link_->has_connected()) {
      limit_last_writes(signal, is_slurms);
      agent_.request_stop(signal, is_slurms);
    } else {
      end_now(128 + signal);
    }
    follow_deadline();
  }

  void follow_deadline() {
    if (const auto deadline = agent_.deadline()) {
      deadline_timer_.at(*deadline, [this] {
        agent_.on_deadline();
        follow_deadline();
      });
    } else {
      deadline_timer_.cancel();
    }
  }

  void limit_last_writes(int signal, bool is_slurms) {
    stopped_by_slurm_ |= is_slurms;
    if (std::exchange(told_to_stop_, true) && signal != SIGKILL) return;
    if (is_slurms && !setup_.config.grace_was_given) return;
    const Duration grace = signal == SIGKILL ? 0ms : setup_.config.grace;
    give_up_timer_.after(grace, [this, signal] { give_up_unless_read(signal); });
  }

  void give_up_unless_read(int signal) {
    give_up_timer_.after(kLastWriteTimeout, [this, signal, before = finished_writes()] {
      if (signal != SIGKILL && (finished_writes() != before || node_.has_reporting_tool())) {
        give_up_unless_read(signal);
        return;
      }
      if (const auto loss = node_.describe_loss()) send({agent_.attempt(), Idle{*loss}});
      end_now(128 + signal);
    });
  }

  std::size_t finished_writes() const { return writer_.finished_writes() + relayed_writes_; }

  void notice(const std::string& text) {
    if (!setup_.config.has_own_console) {
      send({agent_.attempt(), Notice{text}});  // The coordinator says it once for all nodes.
    } else if (const auto passed = notices_.pass(text)) {
      say(*passed);
    }
  }

  void show(Output output, Callback written) {
    if (!setup_.relay_output) {
      console_.write(std::move(output), std::move(written));
      return;
    }
    relay_.write(std::move(output), std::move(written));
  }

  Clock::time_point now() const override { return Clock::now(); }
  void send(const Message& message) override { link_->send(message); }
  void say(const std::string& text) override { console_.say(text); }

  // An answer belongs to the attempt in which it was asked for, however late it comes.
  NodeRunner::Answer answer() {
    return [this, attempt = agent_.attempt()](Body body) { send({attempt, std::move(body)}); };
  }

  Ready prepare(const Prepare& order) override { return node_.prepare(order); }
  void check(const Check& order) override { node_.check(order, answer()); }
  bool load(const Start& order) override {
    return node_.load(order, [this] {
      agent_.on_loaded();
      follow_deadline();
    });
  }
  void start_ranks(const Start& order) override { node_.start(order, answer()); }
  void report_activity() override { node_.report_activity(answer()); }
  void report_evidence(const AskEvidence& order) override { node_.report_evidence(order, answer()); }
  int running_ranks() const override { return node_.running(); }
  bool kill_all_but_tools() override { return node_.kill_all_but_tools(); }

  // Slurm announces a pre-emption with SIGTERM, whatever the script saves on. So it does scancel, after which
  // Lightning must not get its signal: it would requeue the cancelled job. Each node asks for itself, since the
  // coordinator may have died with the batch script.
  int choose_stop_signal(int signal) {
    const int save_signal = launch_.options().save_signal.number;
    if (!setup_.config.may_requeue || !stopped_by_slurm_ || signal != SIGTERM || save_signal == SIGTERM) return signal;
    try {
      return slurm::is_making_way(launch_.environment()) ? save_signal : signal;
    } catch (const Error& error) {
      notice(fmt::format("the ranks get SIGTERM, not {}, since this may be scancel's: {}", signal_name(save_signal),
                         error.what()));
      return signal;
    }
  }

  void signal_ranks(int signal, bool to_stop) override {
    if (to_stop) signal = choose_stop_signal(signal);
    const bool can_echo = !to_stop && signal != SIGTSTP && signal != SIGCONT;
    if (can_echo && last_relayed_.contains(signal) && now() - last_relayed_[signal] < kEchoWindow) return;
    last_relayed_[signal] = now();
    if (in_slurm_job_ && signal != SIGKILL && (to_stop ? told_to_stop_ : can_echo)) {
      slurm_signals_.unless_sent(signal, [this, signal, to_stop] { node_.signal(signal, to_stop); });
    } else {
      node_.signal(signal, to_stop);
    }
  }

  void clear() override {
    node_.clear([this] { agent_.on_cleared({console_.describe_loss().value_or(node_.describe_loss().value_or(""))}); });
  }

  void exit(int exit_code) override {
    exiting_ = true;
    exit_code_ = exit_code;
    console_.flush([this] { loop_.stop(); });
  }

  [[noreturn]] void end_now(int exit_code) {
    node_.abandon();
    write_all(setup_.exit_pipe.get(), std::string(1, static_cast<char>(exit_code)));
    ::_exit(exit_code);
  }

  const Launch& launch_;
  AgentSetup setup_;
  EventLoop loop_;
  Watch parent_pipe_;
  Timer deadline_timer_{loop_};
  Timer give_up_timer_{loop_};
  Timer loss_timer_{loop_};
  Timer lease_timer_{loop_};
  const bool in_slurm_job_ = slurm::is_in_job(launch_.environment());
  SlurmSignals slurm_signals_{loop_};
  WriterThread writer_{loop_};
  Console console_{writer_, [this] {
                     agent_.request_stop(SIGPIPE);
                     follow_deadline();
                   }};
  std::optional<LinkSockets> link_;
  bool has_own_coordinator_ = false;  // It is in our main process.
  OutputRelay relay_{setup_.hello.max_agents, [this](Output output) {
                       link_->send({agent_.attempt(), std::move(output)});
                     }};
  Agent agent_;
  NodeRunner node_{loop_,
                   writer_,
                   launch_,
                   {setup_.place, setup_.hello.host, setup_.owns_terminal,
                    setup_.config.started_by_coordinator && !setup_.place.copy_stdin},
                   {[this](Output output, Callback written) { show(std::move(output), std::move(written)); },
                    [this](const std::string& text) { notice(text); }, !setup_.relay_output}};
  NoticeFilter notices_;
  std::map<int, Clock::time_point> last_relayed_;
  std::size_t relayed_writes_ = 0;
  bool told_to_stop_ = false;
  bool stopped_by_slurm_ = false;
  bool exiting_ = false;
  int exit_code_ = kExitFailure;
};

}  // namespace

std::vector<int> relayed_signals(const Launch& launch) {
  std::vector<int> signals{SIGUSR1, SIGUSR2};
  std::erase_if(signals, [&](int signal) { return contains(launch.stop_signals, signal); });
  return signals;
}

void run_agent(const Launch& launch, AgentSetup setup, FileDescriptor parent_pipe) {
  // Leave the main process's group, so that no one signal can kill both processes.
  ::setpgid(0, 0);
  adopt_orphans();
  AgentProcess(launch, std::move(setup), std::move(parent_pipe)).run();
}

}  // namespace dlrun
