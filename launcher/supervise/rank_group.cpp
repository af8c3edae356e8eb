#include "supervise/rank_group.hpp"

#include <unistd.h>

#include <csignal>
#include <set>

#include "dlrun/error.hpp"
#include "dlrun/text.hpp"
#include "supervise/process.hpp"

namespace dlrun {
namespace {

bool is_shell(pid_t pid) {
  std::array<char, 4096> path{};
  if (::readlink(fmt::format("/proc/{}/exe", pid).c_str(), path.data(), path.size() - 1) < 0) return false;
  const std::set<std::string_view> shells{"sh", "bash", "dash", "zsh", "ksh", "busybox", "csh", "tcsh"};
  return shells.contains(base_name(path.data()));
}

std::string describe_gpus(const Placement& placement) {
  if (placement.gpus.size() != 1) return "";
  const Gpu& gpu = placement.gpus[0];
  return fmt::format("GPU {}{}{}", gpu.index, gpu.pci.empty() ? "" : ", ", gpu.pci);
}

}  // namespace

void RankGroup::start(const PlannedRank& planned, const RankHousing& housing) {
  const RankPlan& plan = planned.plan;
  ChildSpec spec{.argv = plan.argv,
                 .environment = housing.environment,
                 .process_group = housing.foreground_group,
                 .death_signal = SIGKILL};
  for (const auto& name : plan.unset) spec.environment.erase(name);
  for (const auto& [name, value] : plan.set) spec.environment[name] = value;
  const FileDescriptor input = housing.input != nullptr ? housing.input->open() : FileDescriptor();
  const auto output = housing.output != nullptr ? housing.output->open(planned) : std::array<FileDescriptor, 2>();
  spec.streams = {input.get(), output[0].get(), output[1].get()};
  spec.before_exec = [&] {
    if (housing.cgroups != nullptr) housing.cgroups->enter(planned.rank.local);
    apply_placement(plan.placement);
  };
  try {
    ranks_[spawn(spec)] = {planned, housing.foreground_group == 0};
  } catch (const Error& error) {
    throw Error(error.exit_code(),
                fmt::format("rank {} on {}: {}", planned.rank.global, local_host_name(), error.what()));
  }
}

std::map<pid_t, int> RankGroup::ranks_by_pid() const {
  std::map<pid_t, int> ranks;
  for (const auto& [pid, process] : ranks_) ranks[pid] = process.planned.rank.global;
  return ranks;
}

void RankGroup::signal(int signal, bool to_stop) const {
  // A process in a session of its own ignores SIGTSTP.
  const int sent = signal == SIGTSTP ? SIGSTOP : signal;
  const bool is_for_all = sent == SIGKILL || sent == SIGSTOP || sent == SIGCONT || sent == SIGURG;
  for (const auto& [pid, process] : ranks_) {
    const bool to_group = process.leads_group && (is_for_all || (to_stop && is_shell(pid)));
    ::kill(to_group ? -pid : pid, sent);
    if (to_stop && sent != SIGKILL) ::kill(process.leads_group ? -pid : pid, SIGCONT);
  }
}

std::optional<RankEnded> RankGroup::note_ended(pid_t child, int wait_status, RankOutput* output) {
  const auto found = ranks_.extract(child);
  if (!found) return std::nullopt;
  const PlannedRank& planned = found.mapped().planned;
  if (planned.log_directory.empty()) ::unlink(planned.rank.error_file.c_str());
  RankEnded ended{.rank = planned.rank.global, .wait_status = wait_status};
  if (wait_status != 0) {
    ended.gpu = describe_gpus(planned.plan.placement);
    if (output != nullptr) ended.last_errors = output->last_errors(ended.rank);
  }
  return ended;
}

}  // namespace dlrun
