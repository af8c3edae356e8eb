#include "supervise/session/main_process.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "io/child_process.hpp"
#include "io/proc_files.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/protocol/job_event.hpp"
#include "supervise/requeue/requeuer.hpp"
#include "supervise/session/coordinator_sockets.hpp"
#include "supervise/session/lease_thread.hpp"
#include "supervise/session/starter_wait.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// After a stop signal or the loss of a node, agents and starters have this long to exit by themselves.
constexpr Duration kExitTimeout = 5s;

// Wrappers such as timeout send a signal twice at once. A person who presses Ctrl-C again is slower.
constexpr Duration kSecondInterruptAfter = 200ms;

// An agent that has announced its exit and takes longer than this has a thread that is stuck in a file system.
constexpr Duration kAgentExitTimeout = 500ms;

struct ForkedAgent {
  pid_t pid = 0;
  FileDescriptor parent_pipe;
  FileDescriptor socket;  // To the coordinator in this process.
  FileDescriptor exit_pipe;
};

ForkedAgent fork_agent(const Launch& launch, MainProcessSetup& setup) {
  Pipe parent_pipe = make_pipe();
  std::array<int, 2> ends{-1, -1};
  const bool is_paired = !std::holds_alternative<CoordinatorContact>(setup.agent->coordinator);
  if (is_paired && ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw system_failure("make a socket pair");
  if (is_paired) setup.agent->coordinator = FileDescriptor(ends[1]);
  ForkedAgent agent{.parent_pipe = std::move(parent_pipe.write_end), .socket = FileDescriptor(ends[0])};
  Pipe exit_pipe = make_pipe();
  agent.exit_pipe = std::move(exit_pipe.read_end);
  agent.pid = ::fork();
  if (agent.pid < 0) throw system_failure("start the agent");
  if (agent.pid > 0) return agent;
  agent = {};
  setup.agent->exit_pipe = std::move(exit_pipe.write_end);
  setup.listener.reset();
  setup.parent_pipe.reset();
  run_agent(launch, *std::move(setup.agent), std::move(parent_pipe.read_end));
}

class MainProcess {
 public:
  MainProcess(const Launch& launch, MainProcessSetup setup, ForkedAgent agent, std::set<pid_t> earlier_children)
      : launch_(launch), agent_(std::move(agent)), earlier_children_(std::move(earlier_children)) {
    owns_terminal_ = setup.agent && setup.agent->owns_terminal;
    relays_to_all_ = setup.starters.has_value();
    if (setup.coordinator) {
      const auto find_log_directory = [&launch](const std::string& run_name, const Environment& job) {
        std::string logs = run_directory(launch, run_name, job);
        const bool is_worth_saying = launch.options().log_dir.empty() || !launch.options().shown_ranks.all;
        if (!logs.empty() && is_worth_saying) say("logs go to " + printable(logs));
        return logs;
      };
      coordinator_.emplace(loop_, console_, *std::move(setup.coordinator), find_log_directory,
                           [this](const Verdict& verdict) { on_finished(verdict); });
      if (setup.listener) coordinator_->listen(std::move(setup.listener), setup.secret);
      agent_is_paired_ = static_cast<bool>(agent_.socket);
      if (agent_is_paired_) coordinator_->adopt(std::move(agent_.socket));
    }
    if (setup.parent_pipe) watch_parent_pipe(std::move(setup.parent_pipe));
    if (agent_.exit_pipe) watch_exit_pipe();
    starter_plan_ = std::move(setup.starters);
    leave_ = std::move(setup.leave);
    if (setup.lease_thread != nullptr) start_lease_thread(*setup.lease_thread);
    if (setup.requeue) start_requeuer(*std::move(setup.requeue));
  }

  [[noreturn]] void run(const std::vector<int>& watched) {
    const SignalWatch signals(loop_, watched, [this, &signals](int signal, bool from_terminal) {
      on_signal(signal, from_terminal, signals.sender());
    });
    try {
      if (starter_plan_) starters_.start(*starter_plan_, launch_.environment());
      loop_.run();
    } catch (const LeaseEnded&) {
      kill_all();
      throw;
    } catch (const std::exception& error) {
      say(error.what());
      exit_code_ = exit_code_of(error);
    }
    end_now();
  }

 private:
  void watch_parent_pipe(FileDescriptor parent_pipe) {
    parent_pipe_.emplace(loop_, std::move(parent_pipe));
    parent_pipe_->when_readable([this] { agent_.parent_pipe.reset(); });
  }

  void watch_exit_pipe() {
    exit_pipe_.emplace(loop_, std::move(agent_.exit_pipe));
    exit_pipe_->when_readable([this] {
      unsigned char code = 0;
      if (::read(exit_pipe_->fd(), &code, 1) != 1) return;
      agent_exit_timer_.after(kAgentExitTimeout, [this, code] {
        if (agent_.pid == 0) return;
        earlier_children_.insert(agent_.pid);  // So that nothing waits for it to die.
        on_agent_ended(W_EXITCODE(code, 0));
        end_if_all_have();
      });
    });
  }

  void start_lease_thread(LeaseThread& lease_thread) {
    lease_thread_ = &lease_thread;
    lease_thread.start();
    if (!coordinator_) return;
    coordinator_->start_ranks_when([this] { return lease_thread_->may_start_ranks(); });
    coordinator_->observe([this](const JobEvent& event) {
      lease_thread_->on_event(event);
      watch_lease(0ms);
    });
    watch_lease(0ms);
  }

  void start_requeuer(RequeuePlan plan) {
    Requeuer::Effects effects{
        .say = [this](const std::string& text) { console_.say(text); },
        .let_ranks_save =
            [this](int signal, bool they_have_it) {
              coordinator_->tell([&](Coordinator& coordinator) { coordinator.let_ranks_save(signal, they_have_it); });
            },
        .relay = [this](int signal) { coordinator_->tell([&](Coordinator& each) { each.relay(signal); }); },
        .record =
            [this](const JobEvent& event, const Callback& written) {
              coordinator_->record(event);
              coordinator_->flush_record([this, written] { console_.flush(written); });
            }};
    requeuer_.emplace(loop_, std::move(plan), std::move(effects));
    coordinator_->observe([this](const JobEvent& event) { requeuer_->on_event(event); });
    coordinator_->observe_signals([this](int signal, bool is_slurms) { requeuer_->on_signal(signal, is_slurms); });
  }

  void watch_lease(Duration delay) {
    lease_timer_.after(delay, [this] {
      if (lease_thread_->must_step_down()) throw LeaseEnded();
      watch_lease(LeaseDeadline::kCheckInterval);
    });
  }

  void on_signal(int signal, bool from_terminal, pid_t sender) {
    const auto& stop_signals = launch_.stop_signals;
    if (signal == SIGCHLD) {
      reap_children([this](pid_t child, int status) { on_child_ended(child, status); });
      end_if_all_have();
    } else if (std::find(stop_signals.begin(), stop_signals.end(), signal) == stop_signals.end()) {
      relay(signal);
    } else if (!owns_terminal_ || !from_terminal ||
               signal == SIGHUP) {  // Otherwise the terminal has sent it to the rank too.
      request_stop(signal, is_slurmstepd(sender));
    }
  }

  void relay(int signal) {
    if (signal == SIGCONT && coordinator_) coordinator_->tell(&Coordinator::note_awake);
    if (relays_to_all_) {
      coordinator_->tell([&](Coordinator& coordinator) { coordinator.relay(signal); });
    } else {
      tell_agent(signal);
    }
    if (signal == SIGTSTP) ::raise(SIGSTOP);
  }

  void request_stop(int signal, bool is_slurms = false) {
    const bool insists = signal == SIGINT && first_stop_ && Clock::now() - *first_stop_ > kSecondInterruptAfter;
    if (!first_stop_) first_stop_ = Clock::now();
    if (requeuer_ && requeuer_->holds_back(signal, is_slurms)) return;
    if (reporting_) end_now();  // The report is stuck behind a reader that has stalled.
    if (verdict_ && (insists || !is_slurms)) {
      report();
      return;
    }
    const int sent = insists ? SIGKILL : signal;
    const bool hands_over = lease_thread_ != nullptr && lease_thread_->on_stop_signal(signal) && agent_.pid != 0;
    if (coordinator_ && !hands_over)
      coordinator_->tell([&](Coordinator& coordinator) { coordinator.request_stop(sent, is_slurms); });
    if (!agent_is_paired_ || hands_over) tell_agent(sent | (is_slurms ? kSentBySlurm : 0));
  }

  void tell_agent(int signal) const {
    if (agent_.parent_pipe) write_all(agent_.parent_pipe.get(), std::string(1, static_cast<char>(signal)));
  }

  void on_child_ended(pid_t child, int status) {
    earlier_children_.erase(child);
    if (child == agent_.pid) {
      on_agent_ended(status);
    } else if (const auto ended = starters_.note_ended(child, status)) {
      coordinator_->tell([&](Coordinator& coordinator) { coordinator.on_starter_ended(ended->node, ended->how); });
    }
  }

  void on_agent_ended(int status) {
    agent_.pid = 0;
    if (WIFSIGNALED(status)) {
      std::set<pid_t> spared = starters_.running();
      spared.insert(earlier_children_.begin(), earlier_children_.end());
      kill_descendants(spared);
      if (!agent_is_paired_)
        console_.say(fmt::format("the agent on {} {}", local_host_name(), describe_wait_status(status)));
    }
    if (lease_thread_ != nullptr && lease_thread_->agent_lost_leader()) throw LeaseEnded();
    if (agent_is_paired_ && WIFSIGNALED(status)) {  // If it had not said Hello, its connection says nothing.
      const std::string how = fmt::format("the agent on {} {}", local_host_name(), describe_wait_status(status));
      coordinator_->tell([&](Coordinator& coordinator) { coordinator.on_starter_ended(std::nullopt, how); });
    }
    // An agent that went through the network may have met another coordinator than ours, or none.
    if (!verdict_ && !agent_is_paired_) on_finished({WIFSIGNALED(status) ? kExitFailure : WEXITSTATUS(status), {}});
  }

  void on_finished(const Verdict& verdict) {
    if (verdict_ || (lease_thread_ != nullptr && lease_thread_->must_step_down())) return;
    verdict_ = verdict;
    leave_rendezvous();
    loop_.post([this] { wait_for_the_others(); });
  }

  void wait_for_the_others() {
    bool has_agents = true;
    bool has_lost_a_node = false;
    Duration time_to_settle{};
    if (coordinator_) {
      coordinator_->tell([&](Coordinator& coordinator) {
        has_agents = coordinator.has_members();
        has_lost_a_node = coordinator.has_lost_a_node();
        time_to_settle = std::chrono::ceil<Duration>(coordinator.links_settle_at() - Clock::now());
      });
    }
    const bool is_cut_short = first_stop_ || verdict_->cause.kind == Cause::Kind::kRequested ||
                              verdict_->cause.kind == Cause::Kind::kCannotRun;
    const Duration node_timeout = std::max(launch_.options().node_timeout, kExitTimeout);
    const Duration exit_timeout = std::max(kExitTimeout, time_to_settle);
    is_whole_ = !is_cut_short && !(has_lost_a_node && starter_plan_);
    starter_wait_.emplace(is_whole_ ? node_timeout : exit_timeout,
                          starter_plan_ && !starter_plan_->fan_out.relay_output);
    starters_.release();
    if (starter_plan_ && !has_agents) {
      report();  // With no agent to end it, a starter such as an srun in the queue would stay.
      return;
    }
    check_starters();
    if (coordinator_ && !starter_plan_) {
      coordinator_->when_all_has_arrived([this] {
        finish_has_arrived_ = true;
        end_if_all_have();
      });
    } else {
      finish_has_arrived_ = true;
      end_if_all_have();
    }
  }

  void check_starters() {
    if (starter_wait_->goes_on(starters_.running())) {
      exit_timer_.after(StarterWait::kCheckInterval, [this] { check_starters(); });
    } else {
      report();
    }
  }

  void end_if_all_have() {
    if (finish_has_arrived_ && agent_.pid == 0 && !starters_.any_runs()) report();
  }

  // Last on the screen, after whatever the starters had to say.
  void report() {
    if (std::exchange(reporting_, true)) return;
    exit_timer_.cancel();
    const bool loses_output = starter_wait_ && starters_.any_runs() &&
                              (starter_wait_->is_writing() || (starter_wait_->awaits_output() && is_whole_));
    kill_all();
    exit_code_ = verdict_->exit_code;
    if (loses_output) {
      console_.say("srun was ended while it still carried the ranks' output, so some of that may be missing");
      if (exit_code_ == 0) exit_code_ = kExitFailure;
    }
    const bool is_for_closed_pipe = exit_code_ == 128 + SIGPIPE && verdict_->report.size() == 1;
    if (!is_for_closed_pipe) {
      for (const auto& line : verdict_->report) console_.say(line);
    }
    if (!requeuer_) {
      flush_and_stop();
      return;
    }
    requeuer_->conclude({exit_code_, verdict_->report, verdict_->cause}, [this](int exit_code) {
      exit_code_ = exit_code;
      flush_and_stop();
    });
  }

  void flush_and_stop() {
    if (first_stop_) exit_timer_.after(kExitTimeout, [this] { end_now(); });
    if (coordinator_) {
      coordinator_->flush_record([this] { stop_when_written(); });
    } else {
      stop_when_written();
    }
  }

  void stop_when_written() {
    console_.flush([this] {
      if (const auto loss = console_.describe_loss(); loss && exit_code_ == 0) {
        say(*loss);
        exit_code_ = kExitFailure;
      }
      loop_.stop();
    });
  }

  void leave_rendezvous() {
    if (const auto leave = std::exchange(leave_, nullptr)) leave();
  }

  void kill_all() {
    agent_.parent_pipe.reset();
    starters_.stop();
    kill_descendants(earlier_children_);
  }

  [[noreturn]] void end_now() {
    kill_all();
    leave_rendezvous();
    ::_exit(exit_code_);
  }

  const Launch& launch_;
  ForkedAgent agent_;
  std::set<pid_t> earlier_children_;  // Children from before a shell executed us, such as the tee of `> >(tee log)`.
  EventLoop loop_;
  Timer exit_timer_{loop_};
  Timer lease_timer_{loop_};
  Timer agent_exit_timer_{loop_};
  std::optional<Watch> exit_pipe_;
  LeaseThread* lease_thread_ = nullptr;
  WriterThread writer_{loop_};
  Console console_{writer_, [this] {
                     if (!verdict_) request_stop(SIGPIPE);
                   }};
  std::optional<CoordinatorSockets> coordinator_;
  std::optional<Requeuer> requeuer_;
  std::optional<StarterPlan> starter_plan_;
  Starters starters_{loop_};
  std::optional<Watch> parent_pipe_;
  std::function<void()> leave_;
  bool agent_is_paired_ = false;
  bool owns_terminal_ = false;
  bool relays_to_all_ = false;
  std::optional<Clock::time_point> first_stop_;
  std::optional<Verdict> verdict_;
  std::optional<StarterWait> starter_wait_;
  bool is_whole_ = false;            // The job was not cut short, and no node is known to be dead.
  bool finish_has_arrived_ = false;  // At each agent that must hear it from us.
  bool reporting_ = false;
  int exit_code_ = kExitFailure;
};

bool is_ignored(int signal) {
  struct sigaction action {};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

void run_main_process(const Launch& launch, MainProcessSetup setup) {
  std::vector<int> watched = launch.stop_signals;
  for (const int signal : relayed_signals(launch)) watched.push_back(signal);
  if (!setup.agent || !setup.agent->owns_terminal) watched.insert(watched.end(), {SIGTSTP, SIGCONT});
  std::erase_if(watched, is_ignored);  // As nohup has arranged for SIGHUP.
  watched.push_back(SIGCHLD);
  block_signals(watched);

  std::set<pid_t> earlier_children = list_children();
  if (!adopt_orphans()) say("this system has no subreapers, so a process that leaves its rank may outlive the job");
  ForkedAgent agent = setup.agent ? fork_agent(launch, setup) : ForkedAgent();
  if (setup.agent) setup.agent->coordinator = FileDescriptor();
  MainProcess(launch, std::move(setup), std::move(agent), std::move(earlier_children)).run(watched);
}

}  // namespace dlrun
