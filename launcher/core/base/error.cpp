#include "dlrun/base/error.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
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
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string describe_wait_status(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with code {}", WEXITSTATUS(status));
  return fmt::format("was killed by {} (signal {})", signal_name(WTERMSIG(status)), WTERMSIG(status));
}

int exit_code_of_wait_status(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }

}  // namespace dlrun
