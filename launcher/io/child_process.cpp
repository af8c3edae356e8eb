#include "io/child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "dlrun/base/command.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

rlimit& users_file_limit() {
  static rlimit limit{};
  return limit;
}

sigset_t to_set(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

void become(const ChildSpec& spec, pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, spec.death_signal);
  if (::getppid() != parent) ::_exit(kExitFailure);
  if (spec.process_group == 0) {
    ::setsid();
  } else {
    ::setpgid(0, spec.process_group);
  }
  for (int fd = 0; fd < 3; ++fd) {
    if (spec.streams.at(fd) >= 0) ::dup2(spec.streams.at(fd), fd);
  }
  if (spec.before_exec) spec.before_exec();
  ::setrlimit(RLIMIT_NOFILE, &users_file_limit());
  for (const int signal : spec.default_signals) (void)std::signal(signal, SIG_DFL);
  const sigset_t none = to_set({});
  ::sigprocmask(SIG_SETMASK, &none, nullptr);

  std::vector<std::string> arguments = spec.argv;
  std::vector<std::string> variables;
  for (const auto& [name, value] : spec.environment) variables.push_back(name + "=" + value);
  auto variable_pointers = to_pointers(variables);
  environ = variable_pointers.data();  // So that the child's PATH is the one searched.
  ::execvp(arguments.at(0).c_str(), to_pointers(arguments).data());
  const int error = errno;
  const bool lacks_interpreter =
      error == ENOENT && arguments[0].find('/') != std::string::npos && ::access(arguments[0].c_str(), F_OK) == 0;
  throw Error(
      error == ENOENT ? 127 : 126,
      fmt::format("cannot run {}: {}", quote(arguments[0]),
                  lacks_interpreter ? "its interpreter is missing; check its #! line, also for a Windows line end"
                                    : std::strerror(error)));
}

bool has_children() {
  siginfo_t info{};
  return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

}  // namespace

void prepare_process() {
  for (int fd = 0; fd < 3; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
  ::getrlimit(RLIMIT_NOFILE, &users_file_limit());
  const rlimit highest{users_file_limit().rlim_max, users_file_limit().rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &highest);
  std::signal(SIGCHLD, SIG_DFL);
  // Blocked rather than ignored, which children would inherit. The calls that raise them then fail, or go through.
  block_signals({SIGPIPE, SIGXFSZ, SIGTTOU});
}

std::optional<std::string> find_descriptor_shortage(int nodes, int per_node) {
  constexpr int kForOurselves = 32;
  const auto needed = static_cast<rlim_t>(nodes) * per_node + kForOurselves;
  if (nodes <= 1 || needed <= users_file_limit().rlim_max) return std::nullopt;
  return fmt::format("coordinating {} takes {} open files, but the limit on {} is {}; raise it with ulimit -n {}",
                     counted(nodes, "node"), needed, local_host_name(), users_file_limit().rlim_max, needed);
}

void require_descriptors(int nodes, int per_node) {
  if (const auto shortage = find_descriptor_shortage(nodes, per_node)) throw failure("{}", *shortage);
}

bool adopt_orphans() { return ::prctl(PR_SET_CHILD_SUBREAPER, 1) == 0; }

pid_t spawn(const ChildSpec& spec) {
  Pipe errors = make_pipe();
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) throw system_failure("start " + quote(spec.argv.at(0)));
  if (child == 0) {
    try {
      become(spec, parent);
    } catch (const std::exception& error) {
      write_all(errors.write_end.get(), error.what());
      ::_exit(exit_code_of(error));
    }
  }
  errors.write_end.reset();
  const std::string error = read_to_end(errors.read_end.get(), 4096).value_or("");
  if (error.empty()) return child;
  int status = 0;
  ::waitpid(child, &status, 0);
  throw Error(exit_code_of_wait_status(status), error);
}

// When one end of a pipe closes, the kernel signals the owner of the other end. Either may be the first to close.
GroupKillSwitch::GroupKillSwitch(pid_t group) {
  for (const int end : {pipe_.read_end.get(), pipe_.write_end.get()}) {
    ::fcntl(end, F_SETOWN, -group);
    ::fcntl(end, F_SETSIG, SIGKILL);
    ::fcntl(end, F_SETFL, O_ASYNC);
  }
}

GroupKillSwitch::~GroupKillSwitch() {
  for (const int end : {pipe_.read_end.get(), pipe_.write_end.get()}) ::fcntl(end, F_SETFL, 0);
}

void reap_children(const std::function<void(pid_t, int)>& ended) {
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG)) > 0;) ended(child, status);
}

std::set<pid_t> list_children() {
  std::set<pid_t> children;
  if (!has_children()) return children;
  for (const std::string& name : directory_entries("/proc")) {
    const auto pid = parse_number(name);
    siginfo_t info{};
    // Only a child can be waited for, and its id cannot be reused until we have reaped it.
    if (pid && ::waitid(P_PID, *pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0) children.insert(*pid);
  }
  return children;
}

std::set<pid_t> kill_descendants(const std::set<pid_t>& spared) {
  return kill_descendants_unless([&](pid_t child) { return spared.contains(child); });
}

std::set<pid_t> kill_descendants_unless(const std::function<bool(pid_t child)>& is_spared) {
  const auto deadline = Clock::now() + std::chrono::seconds(10);
  for (useconds_t pause = 100;; pause = std::min<useconds_t>(pause * 2, 20000)) {
    std::set<pid_t> children = list_children();
    std::erase_if(children, is_spared);
    if (children.empty() || Clock::now() > deadline) return children;
    for (const pid_t child : children) ::kill(child, SIGKILL);
    ::usleep(pause);
    for (const pid_t child : children) ::waitpid(child, nullptr, WNOHANG);
  }
}

void block_signals(const std::vector<int>& signals) {
  const sigset_t set = to_set(signals);
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
}

void unblock_signals(const std::vector<int>& signals) {
  const sigset_t set = to_set(signals);
  ::sigprocmask(SIG_UNBLOCK, &set, nullptr);
}

SignalWatch::SignalWatch(EventLoop& loop, const std::vector<int>& signals, Handler handler)
    : watch_(loop,
             [&] {
               const sigset_t set = to_set(signals);
               FileDescriptor descriptor(::signalfd(-1, &set, SFD_CLOEXEC));
               if (!descriptor) throw system_failure("watch for signals");
               return descriptor;
             }()),
      handler_(std::move(handler)) {
  watch_.when_readable([this] { read(); });
}

void SignalWatch::read() {
  signalfd_siginfo info{};
  while (::read(watch_.fd(), &info, sizeof info) == sizeof info) {
    sender_ = static_cast<pid_t>(info.ssi_pid);
    handler_(static_cast<int>(info.ssi_signo), info.ssi_code == SI_KERNEL);
  }
  watch_.when_readable([this] { read(); });
}

}  // namespace dlrun
