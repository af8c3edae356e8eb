#include "supervise/agent/rank_group.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/placement/affinity.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "io/child_process.hpp"
#include "io/process_tree.hpp"
#include "supervise/agent/signal_recipients.hpp"

namespace dlrun {
namespace {

// A program that is about to start gets its signal soon after it has a handler. A longer wait is said, and costs less.
constexpr Duration kQuickRetryInterval{100};
constexpr Duration kSlowRetryInterval{1000};
constexpr Duration kHeldSignalNoticeAfter{2000};

std::string describe_gpus(const Placement& placement) {
  if (placement.gpus.size() != 1) return "";
  const Gpu& gpu = placement.gpus[0];
  return fmt::format("GPU {}{}{}", gpu.index, gpu.pci.empty() ? "" : ", ", gpu.pci);
}

FileDescriptor open_input(const Rank& rank, const RankResources& resources) {
  if (resources.input == nullptr) return {};
  if (rank.local == 0 || !resources.environment.contains(slurm::kInputForFirstRank)) return resources.input->open();
  return std::move(make_pipe().read_end);  // It is at its end already.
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
  for (const auto& name : plan.unset) process.spec.environment.erase(name);
  for (const auto& [name, value] : plan.set) process.spec.environment[name] = value;
  if (resources.cgroups != nullptr) process.cgroup_members = resources.cgroups->members_file(planned.rank.local);
  return process;
}

void RankGroup::start(const std::vector<PlannedRank>& ranks, const RankResources& resources) {
  stopping_programs_.clear();
  kill_switches_.clear();
  inputs_.clear();
  const bool leads_group = resources.foreground_group == 0;
  std::vector<RankProcess> to_fork;
  std::vector<std::array<FileDescriptor, 3>> their_streams;
  for (const PlannedRank& planned : ranks) {
    RankProcess process = describe_process(planned, resources);
    FileDescriptor input = open_input(planned.rank, resources);
    inputs_.insert(read_open_file(::getpid(), input ? input.get() : STDIN_FILENO));
    auto output = resources.output != nullptr ? resources.output->open(planned) : std::array<FileDescriptor, 2>();
    process.spec.streams = {input.get(), output[0].get(), output[1].get()};
    if (resources.preloader == nullptr) {
      add(execute(std::move(process), planned.rank, resources.cgroups), planned, leads_group);
    } else {
      to_fork.push_back(std::move(process));
      their_streams.push_back({std::move(input), std::move(output[0]), std::move(output[1])});
    }
  }
  if (to_fork.empty()) return;
  const std::vector<pid_t> pids = resources.preloader->fork(to_fork);
  for (std::size_t i = 0; i < pids.size(); ++i) add(pids[i], ranks[i], leads_group);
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
  const auto is_running = [](pid_t program) { return ::kill(program, 0) == 0; };
  return static_cast<int>(ranks_.empty() ? std::ranges::count_if(stopping_programs_, is_running) : std::ssize(ranks_));
}

void RankGroup::signal(int signal, bool to_stop) {
  // A process in a session of its own ignores SIGTSTP.
  const int sent = signal == SIGTSTP ? SIGSTOP : signal;
  if (sent == SIGKILL || sent == SIGSTOP || sent == SIGCONT) {
    for (const auto& [pid, process] : ranks_) ::kill(process.leads_group ? -pid : pid, sent);
    if (sent == SIGKILL) stopping_programs_.clear();
  } else if (to_stop) {
    stop(sent);
  } else {
    for (auto& [pid, process] : ranks_) process.held_signals.insert(sent);
    retry_held_signals(Duration(0));
  }
}

void RankGroup::stop(int signal) {
  if (ranks_.empty()) return;
  const ProcessTree tree;
  for (const auto& [pid, process] : ranks_) {
    const Recipients recipients = find_recipients(tree, pid, signal, /*to_stop=*/true);
    for (const pid_t recipient : recipients.to_signal) {
      ::kill(recipient, signal);
      ::kill(recipient, SIGCONT);
    }
    ::kill(process.leads_group ? -pid : pid, SIGCONT);
    stopping_programs_.insert(stopping_programs_.end(), recipients.to_await.begin(), recipients.to_await.end());
  }
}

// Whether none is left.
bool RankGroup::deliver_held_signals() {
  const ProcessTree tree;
  bool is_done = true;
  for (auto& [pid, process] : ranks_) {
    std::erase_if(process.held_signals, [&tree, rank = pid](int signal) {
      const auto recipients = find_recipients(tree, rank, signal, /*to_stop=*/false).to_signal;
      for (const pid_t recipient : recipients) ::kill(recipient, signal);
      return !recipients.empty();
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
