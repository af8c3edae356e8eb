#include "supervise/output/task_streams.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "io/descriptor_passing.hpp"

namespace dlrun {
namespace {

// A task may first have a prolog to run, or a container to enter.
constexpr Duration kTaskStreamsTimeout = std::chrono::minutes(5);
constexpr Duration kTaskPacketTimeout = std::chrono::seconds(5);

// Other users can list the sockets' names, but cannot guess the next from them.
sockaddr_un agent_address(const Environment& environment) {
  const std::string seed = require(environment, slurm::kOutputPerTask) + require(environment, "SLURM_NODEID");
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("dlrun-{}-{:x}", slurm::step_name(environment), std::hash<std::string>()(seed))
      .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

FileDescriptor packet_socket() { return FileDescriptor(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)); }

bool has_output_per_task(const Environment& environment) {
  return lookup(environment, slurm::kOutputPerTask) && environment.contains(slurm::kHandedOver);
}

}  // namespace

void send_task_streams(const Environment& environment) {
  if (!has_output_per_task(environment)) return;
  const sockaddr_un address = agent_address(environment);
  const FileDescriptor socket = packet_socket();
  const std::string action = "pass this task's output to dlrun on " + local_host_name();
  for (Duration pause(1), waited(0);
       ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0;
       waited += pause, pause = std::min(pause * 2, Duration(50))) {
    if (errno != ECONNREFUSED || waited > kTaskStreamsTimeout) throw system_failure(action);
    ::poll(nullptr, 0, static_cast<int>(pause.count()));
  }
  if (!is_same_user(socket.get())) throw failure("cannot {}: another user has its socket", action);
  if (!send_descriptors(socket.get(), require(environment, "SLURM_LOCALID"), {STDOUT_FILENO, STDERR_FILENO})) {
    throw system_failure(action);
  }
}

TaskStreams::TaskStreams(EventLoop& loop, const Environment& environment) : timer_(loop) {
  if (!has_output_per_task(environment)) return;
  task_count_ =
      expand_counts(require(environment, "SLURM_STEP_TASKS_PER_NODE")).at(require_number(environment, "SLURM_NODEID"));
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) streams_[0].at(fd - 1).reset(::fcntl(fd, F_DUPFD_CLOEXEC, 3));
  if (task_count_ == 1) return;
  const sockaddr_un address = agent_address(environment);
  FileDescriptor socket = packet_socket();
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), task_count_) != 0) {
    error_ = errno;
    return;
  }
  listener_.emplace(loop, std::move(socket));
  listener_->when_readable([this] { accept(); });
  timer_.after(kTaskStreamsTimeout, [this] {
    error_ = ETIMEDOUT;
    if (changed_) std::exchange(changed_, nullptr)();
  });
}

void TaskStreams::accept() {
  const FileDescriptor task(::accept4(listener_->fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!task && errno != EAGAIN && errno != ECONNABORTED) error_ = errno;
  if (task && is_same_user(task.get()) && wait_until_ready(task.get(), POLLIN, Clock::now() + kTaskPacketTimeout)) {
    auto [number, descriptors] = receive_descriptors(task.get(), 2);
    if (const auto local = parse_number(number, 1, task_count_ - 1); local && descriptors.size() == 2) {
      streams_[*local] = {std::move(descriptors[0]), std::move(descriptors[1])};
    }
  }
  if (error_ == 0 && std::ssize(streams_) < task_count_) {
    listener_->when_readable([this] { accept(); });
    return;
  }
  listener_.reset();
  timer_.cancel();
  if (changed_) std::exchange(changed_, nullptr)();
}

bool TaskStreams::are_complete(Callback changed) {
  if (std::ssize(streams_) == task_count_) return true;
  if (error_ != 0) {
    throw failure(
        "cannot get the output files of {} of the {} tasks on {}: {}; see those files for the cause, or give "
        "--dl-log-dir in place of an --output or --error for each task",
        task_count_ - std::ssize(streams_), task_count_, local_host_name(), std::strerror(error_));
  }
  changed_ = std::move(changed);
  return false;
}

std::optional<int> TaskStreams::find(int local_rank, int fd) const {
  const auto found = streams_.find(local_rank);
  return found == streams_.end() ? std::nullopt : std::optional(found->second.at(fd - 1).get());
}

}  // namespace dlrun
