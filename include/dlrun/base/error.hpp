// Errors and notices. Every message says what failed, on what, and what to type instead.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace dlrun {

inline constexpr int kExitUsage = 2;
inline constexpr int kExitNoProgress = 123;
inline constexpr int kExitTimeout = 124;
inline constexpr int kExitFailure = 125;

// A message for the user, with the status to exit with.
class Error : public std::runtime_error {
 public:
  Error(int exit_code, const std::string& message) : std::runtime_error(message), exit_code_(exit_code) {}
  int exit_code() const { return exit_code_; }

 private:
  int exit_code_;
};

// The user asked for something that cannot be done.
template <typename... Args>
Error usage_error(fmt::format_string<Args...> format, Args&&... args) {
  return {kExitUsage, fmt::format(format, std::forward<Args>(args)...)};
}

// The request was sound, but the machine or the cluster let it down.
template <typename... Args>
Error failure(fmt::format_string<Args...> format, Args&&... args) {
  return {kExitFailure, fmt::format(format, std::forward<Args>(args)...)};
}

// An Error's own code. Any other exception is a failure of ours.
int exit_code_of(const std::exception& error);

// A failure of `action`, with the text of the current errno.
Error system_failure(std::string_view action);

// Writes "dlrun: MESSAGE" to stderr in one call, so that lines from many processes stay whole.
void say(std::string_view message);

// "SIGSEGV"
std::string signal_name(int signal);

// "exited with code 7" or "was killed by SIGSEGV (signal 11)", from a status of waitpid.
std::string describe_wait_status(int status);

// As a shell gives it: the exit code, or 128 plus the signal.
int exit_code_of_wait_status(int status);

}  // namespace dlrun
