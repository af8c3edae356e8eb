#include "dlrun/base/command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

std::optional<std::string> output_of(std::vector<std::string> command) {
  constexpr std::size_t kMaxOutputSize = 64 << 20;
  Pipe output = make_pipe();
  posix_spawn_file_actions_t streams;
  ::posix_spawn_file_actions_init(&streams);
  ::posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&streams, output.write_end.get(), STDOUT_FILENO);
  pid_t child = 0;
  const auto argv = to_pointers(command);
  const int error = ::posix_spawnp(&child, command.at(0).c_str(), &streams, nullptr, argv.data(), environ);
  ::posix_spawn_file_actions_destroy(&streams);
  if (error != 0) return std::nullopt;

  output.write_end.reset();
  auto text = read_to_end(output.read_end.get(), kMaxOutputSize, Clock::now() + std::chrono::minutes(1));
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
