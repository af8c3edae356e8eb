#include "doctor/commands.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "io/child_process.hpp"

namespace dlrun::doctor {
namespace {

using namespace std::chrono_literals;

// Unlike a pipe, it never fills and need not be watched.
FileDescriptor memory_file() {
  FileDescriptor file(::memfd_create("dlrun-doctor", MFD_CLOEXEC));
  if (!file) throw system_failure("make a file in memory");
  return file;
}

std::string content(const FileDescriptor& file) {
  ::lseek(file.get(), 0, SEEK_SET);
  return read_to_end(file.get(), 64 << 20).value_or("");
}

using Running = std::map<pid_t, Outcome*>;

void wait_for(Running& running, Duration timeout, bool notes_exit_codes) {
  for (const auto deadline = Clock::now() + timeout; !running.empty() && Clock::now() < deadline; ::usleep(2000)) {
    std::erase_if(running, [&](const auto& child) {
      int status = 0;
      if (::waitpid(child.first, &status, WNOHANG) != child.first) return false;
      if (notes_exit_codes) child.second->exit_code = exit_code_of_wait_status(status);
      return true;
    });
  }
}

}  // namespace

std::string Outcome::complaint() const {
  if (!exit_code) return "it did not end in time";
  // After a task's own last words, srun only notes that it failed.
  std::string_view first_of_srun;
  std::string_view last_of_others;
  for (const auto line : split(trim(errors), '\n')) {
    if (!line.starts_with("srun: ")) last_of_others = line;
    if (line.starts_with("srun: error") && first_of_srun.empty()) first_of_srun = line;
  }
  const std::string_view line = last_of_others.empty() ? first_of_srun : last_of_others;
  return line.empty() ? fmt::format("it exited with code {}", *exit_code) : quote(line);
}

std::vector<Outcome> run_commands(const std::vector<Command>& commands, const Environment& environment,
                                  Duration timeout) {
  const FileDescriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::vector<Outcome> outcomes(commands.size());
  std::vector<std::pair<FileDescriptor, FileDescriptor>> files;
  Running running;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    const auto& [output, errors] = files.emplace_back(memory_file(), memory_file());
    try {
      // On SIGTERM srun gives its job back.
      const pid_t child = spawn({.argv = commands[i],
                                 .environment = environment,
                                 .streams = {nothing.get(), output.get(), errors.get()},
                                 .death_signal = SIGTERM});
      running[child] = &outcomes[i];
    } catch (const Error& error) {
      outcomes[i].exit_code = error.exit_code();
      write_all(errors.get(), error.what());
    }
  }
  wait_for(running, timeout, /*notes_exit_codes=*/true);
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (const auto& [child, outcome] : running) ::kill(child, signal);
    wait_for(running, 5s, /*notes_exit_codes=*/false);
  }
  for (std::size_t i = 0; i < commands.size(); ++i) {
    outcomes[i].output = content(files[i].first);
    outcomes[i].errors = content(files[i].second);
  }
  return outcomes;
}

Outcome run_command(const Command& command, const Environment& environment) {
  return run_commands({command}, environment, 1min).at(0);
}

}  // namespace dlrun::doctor
