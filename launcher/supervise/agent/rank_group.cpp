#include "supervise/agent/rank_group.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/placement/affinity.hpp"
#include "io/child_process.hpp"

namespace dlrun {
namespace {

bool is_shell(pid_t pid) {
  std::array<char, 4096> path{};
  if (::readlink(fmt::format("/proc/{}/exe", pid).c_str(), path.data(), path.size() - 1) < 0) return false;
  const std::set<std::string_view> shells{"sh", "bash", "dash", "zsh", "ksh", "busybox", "csh", "tcsh"};
  return shells.contains(base_name(path.data()));
}

// Where the kernel lists no children, we take it that it does.
bool runs_a_program(pid_t shell) {
  const auto children = read_file(fmt::format("/proc/{0}/task/{0}/children", shell));
  if (!children) return true;
  const auto is_in_its_group = [&](std::string_view child) {
    return ::getpgid(parse_number(child).value_or(0)) == shell;
  };
  return std::ranges::any_of(split_words(*children), is_in_its_group);
}

std::string describe_gpus(const Placement& placement) {
  if (placement.gpus.size() != 1) return "";
  const Gpu& gpu = placement.gpus[0];
  return fmt::format("GPU {}{}{}", gpu.index, gpu.pci.empty() ? "" : ", ", gpu.pci);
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
  stopping_shells_.clear();
  const bool leads_group = resources.foreground_group == 0;
  std::vector<RankProcess> to_fork;
  std::vector<std::array<FileDescriptor, 3>> their_streams;
  for (const PlannedRank& planned : ranks) {
    RankProcess process = describe_process(planned, resources);
    FileDescriptor input = resources.input != nullptr ? resources.input->open() : FileDescriptor();
    auto output = resources.output != nullptr ? resources.output->open(planned) : std::array<FileDescriptor, 2>();
    process.spec.streams = {input.get(), output[0].get(), output[1].get()};
    if (resources.preloader == nullptr) {
      ranks_[execute(std::move(process), planned.rank, resources.cgroups)] = {planned, leads_group};
    } else {
      to_fork.push_back(std::move(process));
      their_streams.push_back({std::move(input), std::move(output[0]), std::move(output[1])});
    }
  }
  if (to_fork.empty()) return;
  const std::vector<pid_t> pids = resources.preloader->fork(to_fork);
  for (std::size_t i = 0; i < pids.size(); ++i) ranks_[pids[i]] = {ranks[i], leads_group};
}

std::map<pid_t, int> RankGroup::ranks_by_pid() const {
  std::map<pid_t, int> ranks;
  for (const auto& [pid, process] : ranks_) ranks[pid] = process.planned.rank.global;
  return ranks;
}

int RankGroup::running() const {
  const auto outlives_its_shell = [this](pid_t group) { return !ranks_.contains(group) && ::kill(-group, 0) == 0; };
  return static_cast<int>(std::ssize(ranks_) + std::ranges::count_if(stopping_shells_, outlives_its_shell));
}

void RankGroup::signal(int signal, bool to_stop) {
  // A process in a session of its own ignores SIGTSTP.
  const int sent = signal == SIGTSTP ? SIGSTOP : signal;
  const bool is_for_all = sent == SIGKILL || sent == SIGSTOP || sent == SIGCONT || sent == SIGURG;
  for (const auto& [pid, process] : ranks_) {
    const bool to_group = process.leads_group && (is_for_all || (to_stop && is_shell(pid)));
    // A program that it starts later misses the signal, and is not waited for. On SIGINT a shell itself waits.
    if (to_stop && to_group && sent == SIGTERM && runs_a_program(pid)) stopping_shells_.insert(pid);
    ::kill(to_group ? -pid : pid, sent);
    if (to_stop && sent != SIGKILL) ::kill(process.leads_group ? -pid : pid, SIGCONT);
  }
  if (sent == SIGKILL) stopping_shells_.clear();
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
