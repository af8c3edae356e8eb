#include "dlrun/base/command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

StartedCommand start_command(std::vector<std::string> command, char* const* environment, bool errors_too,
                             int blocked_signal) {
  Pipe output = make_pipe();
  posix_spawn_file_actions_t streams;
  ::posix_spawn_file_actions_init(&streams);
  ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&streams, output.write_end.get(), STDOUT_FILENO);
  if (errors_too) ::posix_spawn_file_actions_adddup2(&streams, output.write_end.get(), STDERR_FILENO);
  posix_spawnattr_t attributes;
  sigset_t blocked;
  sigemptyset(&blocked);
  if (blocked_signal != 0) sigaddset(&blocked, blocked_signal);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &blocked);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const auto argv = to_pointers(command);
  const int error = ::posix_spawnp(&child, command.at(0).c_str(), &streams, &attributes, argv.data(), environment);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&streams);
  return {error == 0 ? child : 0, std::move(output.read_end)};
}

std::optional<std::string> output_of(std::vector<std::string> command) {
  constexpr std::size_t kMaxOutputSize = 64 << 20;
  const auto [child, output] = start_command(std::move(command), environ, /*errors_too=*/false);
  if (child == 0) return std::nullopt;
  auto text = read_to_end(output.get(), kMaxOutputSize, Clock::now() + std::chrono::minutes(1));
  if (!text || text->size() > kMaxOutputSize) ::kill(child, SIGKILL);
  int status = 0;
  ::waitpid(child, &status, 0);
  return status == 0 ? text : std::nullopt;
}

std::vector<char*> to_pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (auto& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace dlrun
