#include "supervise/agent/rank_group.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/placement/affinity.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "io/child_process.hpp"
#include "io/process_tree.hpp"
#include "supervise/agent/agent.hpp"
#include "supervise/agent/signal_recipients.hpp"

namespace dlrun {
namespace {

// A program that is about to start gets its signal soon after it has a handler. A longer wait is said, and costs less.
constexpr Duration kQuickRetryInterval{100};
constexpr Duration kSlowRetryInterval{1000};
constexpr Duration kHeldSignalNoticeAfter{2000};

constexpr Duration kFirstLookUnderTools{20};
constexpr Duration kSlowestLookUnderTools{5000};
constexpr Duration kReportingNoticeAfter{10000};

std::string describe_gpus(const Placement& placement) {
  if (placement.gpus.size() != 1) return "";
  const Gpu& gpu = placement.gpus[0];
  return fmt::format("GPU {}{}{}", gpu.index, gpu.pci.empty() ? "" : ", ", gpu.pci);
}

bool is_running(pid_t program) { return ::kill(program, 0) == 0; }

void kill_tree(const ProcessTree& tree, pid_t root) {
  ::kill(root, SIGKILL);
  for (const ProcessInfo& child : tree.children(root)) kill_tree(tree, child.pid);
}

// Its command is the line for sh. Any other program that read the pipe would wait for ever.
bool is_under_interactive_gdb(const RankPlan& plan) {
  if (plan.wrapped.empty()) return false;
  const std::string& line = plan.argv.at(2);
  return line.find("gdb") != std::string::npos && line.find("-batch") == std::string::npos;
}

// A pipe that is at its end already. It is read-only, by which python/probe/dlrun_input.py knows it from a script's.
FileDescriptor open_empty_input() {
  FileDescriptor input = std::move(make_pipe().read_end);
  ::fchmod(input.get(), 0444);
  return input;
}

FileDescriptor open_input(const PlannedRank& planned, const RankResources& resources) {
  const Rank& rank = planned.rank;
  if (resources.requests != nullptr && is_under_interactive_gdb(planned.plan))
    return resources.requests->open_pipe(rank.global);
  if (resources.input == nullptr) {
    // No rank gets /dev/null, which is a sign of a wrapper's background commands when a signal is passed on.
    if (read_open_file(::getpid(), STDIN_FILENO) != "/dev/null") return {};
  } else if (rank.local == 0 || !resources.environment.contains(slurm::kInputForFirstRank)) {
    return resources.input->open();
  }
  return open_empty_input();
}

pid_t execute(RankProcess process, const Rank& rank, const RankCgroups* cgroups) {
  process.spec.before_exec = [&] {
    if (cgroups != nullptr) cgroups->enter(rank.local);
    apply_placement(process.placement);
  };
  try {
    return spawn(process.spec);
  } catch (const Error& error) {
    throw Error(error.exit_code(), fmt::format("rank {} on {}: {}", rank.global, local_host_name(), error.what()));
  }
}

}  // namespace

RankProcess describe_process(const PlannedRank& planned, const RankResources& resources) {
  const RankPlan& plan = planned.plan;
  RankProcess process{.spec = {.argv = plan.argv,
                               .environment = resources.environment,
                               .process_group = resources.foreground_group,
                               .death_signal = SIGKILL},
                      .placement = plan.placement};
  // A script's `dlrun ... &` ignores these, to be safe from the terminal's keys. A rank in its own session is safe
  // anyway, and if it ignored them, all its commands would seem to be in the background when a signal is passed on.
  if (resources.foreground_group == 0) process.spec.default_signals = {SIGINT, SIGQUIT};
  for (const auto& name : plan.unset) process.spec.environment.erase(name);
  for (const auto& [name, value] : plan.set) process.spec.environment[name] = value;
  if (resources.cgroups != nullptr) process.cgroup_members = resources.cgroups->members_file(planned.rank.local);
  return process;
}

void RankGroup::start(const std::vector<PlannedRank>& ranks, const RankResources& resources) {
  stopping_programs_.clear();
  kill_switches_.clear();
  inputs_.clear();
  is_stopping_ = false;
  preloading_ = resources.preloading;
  const bool leads_group = resources.foreground_group == 0;
  std::vector<RankProcess> to_fork;
  std::vector<const PlannedRank*> their_plans;
  std::vector<std::array<FileDescriptor, 3>> their_streams;
  for (const PlannedRank& planned : ranks) {
    RankProcess process = describe_process(planned, resources);
    FileDescriptor input = open_input(planned, resources);
    inputs_.insert(read_open_file(::getpid(), input ? input.get() : STDIN_FILENO));
    auto output = resources.output != nullptr ? resources.output->open(planned) : std::array<FileDescriptor, 2>();
    process.spec.streams = {input.get(), output[0].get(), output[1].get()};
    // A tool must start the program itself.
    Preloading* const preloading = planned.plan.wrapped.empty() ? resources.preloading : nullptr;
    if (preloading != nullptr && preloading->forks_ranks()) {
      to_fork.push_back(std::move(process));
      their_plans.push_back(&planned);
      their_streams.push_back({std::move(input), std::move(output[0]), std::move(output[1])});
      continue;
    }
    if (preloading != nullptr) preloading->expect_python(planned.rank.global, process);
    add(execute(std::move(process), planned.rank, resources.cgroups), planned, leads_group);
  }
  if (!to_fork.empty()) {
    const std::vector<pid_t> pids = resources.preloading->fork(to_fork);
    for (std::size_t i = 0; i < pids.size(); ++i) add(pids[i], *their_plans[i], leads_group);
  }
  follow_tools(kFirstLookUnderTools);
}

ProcessTree RankGroup::read_tree() {
  ProcessTree tree(preloading_ != nullptr ? preloading_->forked_for() : std::map<pid_t, pid_t>());
  for (auto& [pid, process] : ranks_) {
    const std::vector<std::string>& program = process.planned.plan.wrapped;
    if (program.empty()) continue;
    // A rank that has ended has no command, and its past is still wanted.
    const bool is_under_tool = is_tool(pid, program);
    process.programs = is_under_tool ? find_programs_under_tool(tree, pid, program) : std::vector<pid_t>();
    process.seen_programs.insert(process.programs.begin(), process.programs.end());
    if (!is_under_tool && !read_process(pid).command.empty()) process.seen_programs.clear();
  }
  return tree;
}

// Where the search for a signal's recipients starts. A tool gets no signal, since that would cost its report.
std::vector<pid_t> RankGroup::programs_of(pid_t pid, const Process& process, const ProcessTree& tree) {
  return process.has_tool() ? process.programs : std::vector{tree.acting_for(pid)};
}

// A tool with no program under it may be writing its report, or may be running the program within itself, as Valgrind
// does. Only its past tells which.
void RankGroup::follow_tools(Duration pause) {
  if (std::ranges::all_of(ranks_, [](const auto& entry) { return entry.second.planned.plan.wrapped.empty(); })) return;
  tool_timer_.after(pause, [this, pause] {
    look_under_tools();
    follow_tools(std::min(pause + pause / 2, kSlowestLookUnderTools));
  });
}

void RankGroup::look_under_tools() {
  const auto lacks_program = [](const auto& entry) {
    const Process& process = entry.second;
    return !process.planned.plan.wrapped.empty() && std::ranges::none_of(process.programs, is_running) &&
           (process.has_tool() || is_tool(entry.first, process.planned.plan.wrapped));
  };
  if (std::ranges::any_of(ranks_, lacks_program)) read_tree();
  for (auto& [pid, process] : ranks_) {
    if (!process.has_tool() || !process.programs.empty()) {
      process.reporting_since.reset();
    } else if (!process.reporting_since) {
      process.reporting_since = Clock::now();
    } else if (Clock::now() - *process.reporting_since > kReportingNoticeAfter &&
               !std::exchange(process.was_said, true)) {
      notify_(fmt::format("the program of rank {} has ended; waiting for its wrap command, process {} on {}",
                          process.planned.rank.global, pid, local_host_name()));
    }
  }
}

bool RankGroup::has_reporting_tool() {
  look_under_tools();
  return std::ranges::any_of(ranks_, [](const auto& entry) {
    const auto& since = entry.second.reporting_since;
    return since && Clock::now() - *since < kTimeForReports;
  });
}

std::set<pid_t> RankGroup::programs_under_tool(pid_t rank) const {
  return ranks_.contains(rank) ? ranks_.at(rank).seen_programs : std::set<pid_t>();
}

bool RankGroup::kill_all_but_tools() {
  const ProcessTree tree = read_tree();
  if (std::ranges::none_of(ranks_, [](const auto& entry) { return entry.second.has_tool(); })) return false;
  for (const auto& [pid, process] : ranks_) {
    if (!process.has_tool()) ::kill(process.leads_group ? -pid : pid, SIGKILL);
    for (const pid_t program : process.programs) kill_tree(tree, program);
  }
  stopping_programs_.clear();
  return true;
}

void RankGroup::add(pid_t pid, const PlannedRank& planned, bool leads_group) {
  ranks_[pid] = {planned, leads_group};
  if (leads_group) kill_switches_.emplace_back(pid);
}

std::map<pid_t, int> RankGroup::ranks_by_pid() const {
  std::map<pid_t, int> ranks;
  for (const auto& [pid, process] : ranks_) ranks[pid] = process.planned.rank.global;
  return ranks;
}

int RankGroup::running() const {
  return static_cast<int>(ranks_.empty() ? std::ranges::count_if(stopping_programs_, is_running) : std::ssize(ranks_));
}

void RankGroup::signal(int signal, bool to_stop) {
  // A process in a session of its own ignores SIGTSTP.
  const int sent = signal == SIGTSTP ? SIGSTOP : signal;
  is_stopping_ |= to_stop;
  if (sent == SIGKILL || sent == SIGSTOP || sent == SIGCONT) {
    signal_groups(sent);
    if (sent == SIGKILL) stopping_programs_.clear();
  } else if (to_stop) {
    stop(sent);
  } else {
    for (auto& [pid, process] : ranks_) process.held_signals.insert(sent);
    retry_held_signals(Duration(0));
  }
}

void RankGroup::signal_groups(int signal) {
  for (const auto& [pid, process] : ranks_) ::kill(process.leads_group ? -pid : pid, signal);
  if (preloading_ == nullptr) return;
  for (const auto& [waiting, forked] : preloading_->forked_for()) {
    if (::kill(-forked, signal) != 0) ::kill(forked, signal);
  }
}

void RankGroup::stop(int signal) {
  if (ranks_.empty()) return;
  const ProcessTree tree = read_tree();
  for (const auto& [pid, process] : ranks_) {
    for (const pid_t program : programs_of(pid, process, tree)) {
      const Recipients recipients = find_recipients(tree, program, signal, /*to_stop=*/true);
      for (const pid_t recipient : recipients.to_signal) {
        ::kill(recipient, signal);
        ::kill(recipient, SIGCONT);
      }
      stopping_programs_.insert(stopping_programs_.end(), recipients.to_await.begin(), recipients.to_await.end());
    }
  }
  signal_groups(SIGCONT);
}

// Whether none is left.
bool RankGroup::deliver_held_signals() {
  const ProcessTree tree = read_tree();
  bool is_done = true;
  for (auto& [pid, process] : ranks_) {
    std::erase_if(process.held_signals, [&tree, programs = programs_of(pid, process, tree)](int signal) {
      bool was_sent = programs.empty();
      for (const pid_t program : programs) {
        for (const pid_t recipient : find_recipients(tree, program, signal, /*to_stop=*/false).to_signal) {
          ::kill(recipient, signal);
          was_sent = true;
        }
      }
      return was_sent;
    });
    is_done &= process.held_signals.empty();
  }
  return is_done;
}

void RankGroup::retry_held_signals(Duration waited) {
  if (deliver_held_signals()) return;
  if (waited == kHeldSignalNoticeAfter) {
    std::set<int> held;
    for (const auto& [pid, process] : ranks_) held.insert(process.held_signals.begin(), process.held_signals.end());
    for (const int signal : held) {
      notify_(fmt::format("holding {} back for ranks whose program has no handler for it yet", signal_name(signal)));
    }
  }
  const Duration pause = waited < kHeldSignalNoticeAfter ? kQuickRetryInterval : kSlowRetryInterval;
  retry_timer_.after(pause, [this, total = waited + pause] { retry_held_signals(total); });
}

std::optional<RankExit> RankGroup::note_ended(pid_t child, int wait_status, RankOutput* output) {
  const auto found = ranks_.extract(child);
  if (!found) return std::nullopt;
  const PlannedRank& planned = found.mapped().planned;
  RankExit ended{.rank = planned.rank.global, .wait_status = wait_status};
  if (wait_status != 0) {
    ended.gpu = describe_gpus(planned.plan.placement);
    if (output != nullptr) ended.last_errors = output->last_errors(ended.rank);
  }
  return ended;
}

}  // namespace dlrun
