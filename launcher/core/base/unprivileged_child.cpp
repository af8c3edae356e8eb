#include "dlrun/base/unprivileged_child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr int kRecordFd = 3;

// A record ends with this mark and the work's exit code, so a child that dies while writing cannot pass for finished.
constexpr std::string_view kEndMark{"\0end", 4};

void drop_privileges(const Credentials& user) {
  // The child's memory is a copy of a root daemon's, so its new owner must at no moment be able to trace it.
  ::prctl(PR_SET_DUMPABLE, 0);
  const bool dropped = ::setresgid(user.gid, user.gid, user.gid) == 0 && ::setresuid(user.uid, user.uid, user.uid) == 0;
  if (!dropped || (user.uid != 0 && ::setuid(0) == 0)) throw system_failure("drop privileges");
  ::prctl(PR_SET_DUMPABLE, 0);  // The change of user may have reset it.
}

void keep_only(int record, int kept) {
  if (kept >= 0) kept = ::fcntl(kept, F_DUPFD, kKeptDescriptor + 1);
  ::dup2(record, kRecordFd);
  if (kept >= 0) ::dup2(kept, kKeptDescriptor);
  const int null = ::open("/dev/null", O_RDWR);
  for (int fd = 0; fd < kRecordFd; ++fd) ::dup2(null, fd);
  close_descriptors_from(kept >= 0 ? kKeptDescriptor + 1 : kRecordFd + 1);
}

[[noreturn]] void run_as_child(int record, const ChildLimits& limits, const std::function<std::string()>& work) {
  keep_only(record, limits.kept_descriptor);
  std::string bytes;
  int exit_code = 0;
  try {
    if (limits.become) drop_privileges(*limits.become);
    bytes = work();
  } catch (const std::exception& error) {
    bytes = error.what();
    exit_code = exit_code_of(error);
  }
  write_all(kRecordFd, bytes.append(kEndMark).append(1, static_cast<char>(exit_code)));
  ::_exit(0);
}

// A process stuck in a driver survives SIGKILL, and is left behind.
std::optional<int> reap(pid_t child) {
  const auto deadline = Clock::now() + std::chrono::seconds(1);
  for (int status = 0; Clock::now() < deadline; ::usleep(50)) {
    const pid_t ended = ::waitpid(child, &status, WNOHANG);
    if (ended == child) return status;
    if (ended < 0) break;
  }
  return std::nullopt;
}

}  // namespace

std::string run_unprivileged(std::string_view what, const ChildLimits& limits,
                             const std::function<std::string()>& work) {
  Pipe pipe = make_pipe();
  const pid_t child = ::fork();
  if (child < 0) throw system_failure("start a process");
  if (child == 0) run_as_child(pipe.write_end.get(), limits, work);
  pipe.write_end.reset();

  auto record = read_to_end(pipe.read_end.get(), limits.max_record_size, Clock::now() + limits.timeout);
  const bool cut_short = !record || record->size() > limits.max_record_size;
  if (cut_short) ::kill(child, SIGKILL);
  const auto status = reap(child);
  if (!record) {
    throw failure("{} did not finish within {}", what, format_duration(limits.timeout));
  }
  if (cut_short) throw failure("{} returned more than {} bytes", what, limits.max_record_size);
  if (record->empty() || !std::string_view(*record).substr(0, record->size() - 1).ends_with(kEndMark)) {
    throw failure("{} {}", what, status ? describe_wait_status(*status) : "ended early");
  }
  const int exit_code = static_cast<unsigned char>(record->back());
  record->resize(record->size() - kEndMark.size() - 1);
  if (exit_code != 0) throw Error(exit_code, *record);
  return *std::move(record);
}

}  // namespace dlrun
