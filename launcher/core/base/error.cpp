#include "dlrun/base/error.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

int exit_code_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? ours->exit_code() : kExitFailure;
}

Error system_failure(std::string_view action) { return failure("cannot {}: {}", action, std::strerror(errno)); }

void say(std::string_view message) { write_all(STDERR_FILENO, fmt::format("dlrun: {}\n", message)); }

std::string signal_name(int signal) {
  // glibc has sigabbrev_np only from 2.32 on.
  static constexpr std::array kNames{"HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",  "FPE",
                                     "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM", "STKFLT",
                                     "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",  "XCPU",
                                     "XFSZ", "VTALRM", "PROF", "WINCH", "POLL", "PWR",  "SYS"};
  static_assert(SIGUSR1 == 10 && SIGSYS == kNames.size(), "this architecture numbers its signals differently");
  if (signal < 1 || signal > SIGSYS) return fmt::format("signal {}", signal);
  return fmt::format("SIG{}", kNames.at(signal - 1));
}

std::string describe_wait_status(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  return fmt::format("was killed by {} (signal {})", signal_name(WTERMSIG(status)), WTERMSIG(status));
}

int exit_code_of_wait_status(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }

}  // namespace dlrun
