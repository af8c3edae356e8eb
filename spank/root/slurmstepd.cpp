#include "spank/root/slurmstepd.hpp"

#include <fcntl.h>
#include <slurm/slurm.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <optional>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/probe/memory_files.hpp"
#include "spank/node/error_file.hpp"
#include "spank/node/node_state.hpp"
#include "spank/node/report_to_srun.hpp"
#include "spank/node/step_environment.hpp"
#include "spank/node/survey.hpp"
#include "spank/root/received_step.hpp"

namespace dlrun::spank {
namespace {

constexpr Duration kSurveyTimeout = std::chrono::seconds(20);
constexpr Duration kKillTimeout = std::chrono::milliseconds(500);
constexpr Duration kWriteTimeout = std::chrono::seconds(2);
constexpr Duration kReportTimeout = std::chrono::seconds(30);
constexpr std::size_t kMaxSurveySize = 1 << 20;

std::optional<NodeState>& state() {
  static std::optional<NodeState> instance;
  return instance;
}

bool is_planned_step(spank_t spank) {
  // The batch script, the extern step and salloc's shell have ids above those of srun's steps.
  if (job_item<std::uint32_t>(spank, S_JOB_STEPID) > SLURM_MAX_NORMAL_STEP_ID) return false;
  return step_was_sent(spank);
}

// Lives as long as slurmstepd, which serves one step.
template <typename Value>
std::span<Value> share_with_tasks(std::size_t count) {
  void* memory = ::mmap(nullptr, count * sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw system_failure("map memory");
  const std::span values(static_cast<Value*>(memory), count);
  std::uninitialized_default_construct(values.begin(), values.end());  // Touches no page that is left zero.
  return values;
}

// Slurm's name for the node, from slurmstepd's own environment. Until a task starts, the job's holds whatever srun
// inherited, such as the name of the batch script's node.
std::string node_name() {
  const char* name = std::getenv("SLURMD_NODENAME");
  return name != nullptr ? name : local_host_name();
}

Credentials job_user(spank_t spank) { return {job_item<uid_t>(spank, S_JOB_UID), job_item<gid_t>(spank, S_JOB_GID)}; }

// Slurm cancels a step by killing all its tasks together. If one is killed alone, the others run on until srun hears of
// it, which is after this hook. The tasks are left for slurmstepd to reap.
bool are_others_killed(const TaskRecord& ended) {
  const auto is_running = [&](const TaskRecord& task) {
    siginfo_t exit{};
    if (task.pid == 0) return !task.has_ended;  // It has not got so far as to note its id.
    return &task != &ended && ::waitid(P_PID, task.pid, &exit, WEXITED | WNOHANG | WNOWAIT) == 0 && exit.si_pid == 0;
  };
  if (state()->finished_tasks > 0) return false;
  for (const auto deadline = Clock::now() + kKillTimeout; Clock::now() < deadline; ::usleep(5000)) {
    if (std::ranges::none_of(state()->tasks, is_running)) return true;
  }
  return false;
}

bool write_as_user(spank_t spank, const TaskRecord& task, const std::string& line) {
  try {
    return run_unprivileged("writing to a task's file", {job_user(spank), kWriteTimeout, kMaxSurveySize}, [&] {
             const bool has_own_file = task.error_file != state()->tasks[0].error_file;
             return std::string(has_own_file && append_to_error_file(task, line + "\n") ? "1" : "0");
           }) == "1";
  } catch (const Error&) {
    return false;
  }
}

bool report_as_user(spank_t spank, const TaskRecord& task, Duration timeout) {
  if (task.journal_bytes == 0 || state()->srun_is_unreachable) return false;
  try {
    const ChildLimits limits{job_user(spank), timeout, kMaxSurveySize, state()->journal.get()};
    if (run_unprivileged("reporting to srun", limits,
                         [&] { return std::string(report_to_srun(*state(), task) ? "1" : "0"); }) == "1")
      return true;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller says so, where it matters.
  }
  state()->srun_is_unreachable = true;
  return false;
}

// srun wants to know when the first rank has left, when most have, and at the end, but only if any had last words.
void report_success(spank_t spank, const TaskRecord& task) {
  const std::size_t finished = ++state()->finished_tasks;
  const std::size_t all = state()->tasks.size();
  std::size_t starts = 0;
  for (const TaskRecord& each : state()->tasks) starts += each.journal_bytes;
  struct stat journal {};
  const bool has_last_words =
      ::fstat(state()->journal.get(), &journal) == 0 && std::cmp_greater(journal.st_size, starts);
  if (has_last_words && (finished == 1 || finished == all / 2 + 1 || finished == all))
    report_as_user(spank, task, kWriteTimeout);
}

}  // namespace

const NodeState* node_state() { return state() ? &*state() : nullptr; }

void prepare_node(spank_t spank) {
  if (!is_planned_step(spank)) return;
  NodeState& node = state().emplace();
  try {
    node.received = received_variables();
    node.progress = share_with_tasks<NodeProgress>(1).data();
    node.tasks = share_with_tasks<TaskRecord>(job_item<std::uint32_t>(spank, S_JOB_LOCAL_TASK_COUNT));
    node.journal = make_journal();
    ::fcntl(node.journal.get(), F_SETFD, FD_CLOEXEC);
    const std::string host = node_name();
    const int cpu_count = job_item<std::uint16_t>(spank, S_JOB_NCPUS);
    const std::string what = fmt::format(
        "looking up the master and reading the topology and GPU driver of {} ({}bind=none skips the reading)", host,
        kSrunFlagPrefix);
    node.survey = run_unprivileged(what, {job_user(spank), kSurveyTimeout, kMaxSurveySize}, [&] {
      return encode_survey(survey_node(step_environment(spank, node.received), host, cpu_count));
    });
  } catch (const std::exception& error) {
    // Failing here would drain the node. The tasks refuse instead.
    node.survey_error = error.what();
    node.survey_exit_code = exit_code_of(error);
  }
}

void report_task_exit(spank_t spank) {
  if (!state() || state()->ending) return;
  const auto status = job_item<int>(spank, S_TASK_EXIT_STATUS);
  const auto index = static_cast<std::size_t>(job_item<int>(spank, S_TASK_ID));
  if (index >= state()->tasks.size()) return;
  TaskRecord& task = state()->tasks[index];
  task.wait_status = status;
  task.has_ended = true;
  if (status == 0) {
    report_success(spank, task);
    return;
  }
  state()->ending = true;
  // A task that we refused has said why. SIGTERM is how Slurm stops the survivors of a failure elsewhere, and
  // a shell reports it as an exit code.
  if (!task.started || exit_code_of_wait_status(status) == 128 + SIGTERM) return;
  std::string line =
      fmt::format("dlrun: rank {} on {} {}", task.rank.load(), node_name(), describe_wait_status(status));
  const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  const bool is_only_task = state()->tasks.size() == 1;
  if (was_killed && !is_only_task && are_others_killed(task)) {
    line = fmt::format("dlrun: the step was cancelled, or is out of memory: all its ranks on {} ended at once",
                       node_name());
  } else if (report_as_user(spank, task, kReportTimeout)) {
    return;
  } else if (was_killed && is_only_task) {
    line += ", as when its step is cancelled or out of memory";
  } else if (!was_killed && task.journal_bytes > 0) {
    line += "; it may only have lost a peer, but srun could not be reached to find that out";
  }
  if (index == 0 || !task.has_error_file || !write_as_user(spank, task, line)) slurm_spank_log("%s", line.c_str());
}

}  // namespace dlrun::spank
