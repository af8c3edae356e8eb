#include "supervise/session/starters.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "io/child_process.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxBootstrapSize = 16 << 20;
constexpr std::size_t kMaxVariableSize = 128 << 10;  // The kernel's.
constexpr std::size_t kProgramPartSize = 32 << 10;

std::string program_variable(std::size_t part) { return fmt::format("{}_PROGRAM_{}", kBootstrapVariable, part); }

// A command line may fill nearly all that the kernel allows a process, so hexadecimal would not fit even in parts. Each
// word becomes LENGTH:WORD.
void move_program_to_variables(AgentBootstrap& bootstrap, Environment& variables) {
  std::string text;
  for (const auto& word : std::exchange(bootstrap.program, {})) text += fmt::format("{}:{}", word.size(), word);
  for (std::size_t part = 0; part * kProgramPartSize < text.size(); ++part) {
    variables[program_variable(part)] = text.substr(part * kProgramPartSize, kProgramPartSize);
  }
}

std::vector<std::string> program_from_variables(const Environment& variables) {
  std::string text;
  for (std::size_t part = 0; variables.contains(program_variable(part)); ++part) {
    text += variables.at(program_variable(part));
  }
  std::vector<std::string> words;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t colon = rest.find(':');
    const auto size = colon == std::string_view::npos ? std::nullopt : parse_number(rest.substr(0, colon));
    if (!size || colon + 1 + *size > rest.size()) throw failure("the program's arguments arrived damaged");
    words.emplace_back(rest.substr(colon + 1, *size));
    rest.remove_prefix(colon + 1 + *size);
  }
  return words;
}

void put_in_variables(AgentBootstrap bootstrap, Environment& variables, const std::string& starter) {
  const auto fits = [&] {
    return (variables[kBootstrapVariable] = encode_bootstrap(bootstrap)).size() + 64 <= kMaxVariableSize;
  };
  if (fits()) return;
  move_program_to_variables(bootstrap, variables);
  if (!fits()) throw usage_error("dlrun's own options are too long to pass through {}; the limit is 60 KB", starter);
}

std::string read_line(int fd) {
  std::string line;
  std::array<char, 4096> chunk;
  while (!line.ends_with('\n') && line.size() < kMaxBootstrapSize) {
    const ssize_t count = ::read(fd, chunk.data(), chunk.size());
    if (count <= 0) break;
    line.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return line;
}

// Not the 127 of a missing program, which would blame the user's.
pid_t spawn_starter(const ChildSpec& spec, const std::string& host) {
  try {
    return spawn(spec);
  } catch (const Error& error) {
    throw failure("could not start {}: {}", host.empty() ? "the nodes" : "dlrun on " + host, error.what());
  }
}

}  // namespace

// What follows kAgentFlag.
std::string Starters::channel_of(Channel channel, std::optional<int> node) const {
  if (channel == Channel::kFile) return node ? fmt::format("{}-{}", file_stem_, *node) : file_stem_;
  return channel == Channel::kStdin ? "stdin" : "variable";
}

void Starters::start(const StarterPlan& plan, const Environment& environment) {
  file_stem_ = fmt::format("{}/.dlrun-briefing-{}", plan.bootstrap.directory, random_hex(8));
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  const auto starters = plan.fan_out.starters([&](std::optional<int> node) {
    return std::vector{self, std::string(kAgentFlag) + channel_of(plan.fan_out.channel, node)};
  });
  waiting_.assign(starters.begin(), starters.end());
  start_next(plan, environment);
}

void Starters::start_next(const StarterPlan& plan, const Environment& environment) {
  if (waiting_.empty()) return;
  const Starter starter = std::move(waiting_.front());
  waiting_.pop_front();
  const Channel channel = plan.fan_out.channel;
  AgentBootstrap bootstrap = plan.bootstrap;
  bootstrap.index = starter.node.value_or(-1);
  if (starter.node) bootstrap.host = plan.hosts.at(*starter.node);
  ChildSpec spec{.argv = starter.argv, .environment = environment, .death_signal = SIGTERM};
  for (const auto& name : starter.unset) spec.environment.erase(name);
  for (const auto& [name, value] : starter.set) spec.environment[name] = value;

  Running running{starter.node, starter.argv.at(0)};
  Pipe input;
  if (channel == Channel::kVariable) {
    put_in_variables(bootstrap, spec.environment, running.program);
  } else {
    input = make_pipe();
    spec.streams[0] = input.read_end.get();
  }
  if (channel == Channel::kFile) write_bootstrap_file(channel_of(channel, starter.node), bootstrap);
  if (channel == Channel::kStdin) {
    running.input = std::make_unique<Watch>(loop_, std::move(input.write_end));
    running.unsent = encode_bootstrap(bootstrap) + "\n";
  }
  feed(running_[spawn_starter(spec, bootstrap.host.name)] = std::move(running));
  loop_.post([this, &plan, &environment] { start_next(plan, environment); });
}

void Starters::write_bootstrap_file(const std::string& path, const AgentBootstrap& bootstrap) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (file) files_.push_back(path);
  if (!file || !write_all(file.get(), encode_bootstrap(bootstrap))) {
    throw system_failure(fmt::format("write {}, which the other hosts must read", quote(path)));
  }
}

void Starters::feed(Running& starter) {
  if (starter.unsent.empty()) return;
  const ssize_t count = ::write(starter.input->fd(), starter.unsent.data(), starter.unsent.size());
  if (count < 0 && errno != EAGAIN) return;  // The starter has exited, and its exit status will say why.
  starter.unsent.erase(0, std::max<ssize_t>(count, 0));
  starter.unsent.shrink_to_fit();  // It has held the whole environment, and there may be thousands of starters.
  if (!starter.unsent.empty()) starter.input->when_writable([this, &starter] { feed(starter); });
}

std::set<pid_t> Starters::running() const {
  std::set<pid_t> pids;
  for (const auto& [pid, starter] : running_) pids.insert(pid);
  return pids;
}

std::optional<Starters::Ended> Starters::note_ended(pid_t child, int wait_status) {
  const auto found = running_.extract(child);
  if (!found) return std::nullopt;
  return Ended{found.mapped().node, fmt::format("{} {}", found.mapped().program, describe_wait_status(wait_status))};
}

void Starters::release() {
  waiting_.clear();
  for (auto& [pid, starter] : running_) starter.input.reset();
  for (const auto& path : std::exchange(files_, {})) ::unlink(path.c_str());
}

void Starters::stop() {
  release();
  const auto end_with = [this](int signal, std::chrono::seconds timeout, bool (*has_ended)(pid_t)) {
    for (const pid_t pid : running()) ::kill(pid, signal);
    const auto deadline = Clock::now() + timeout;
    while (!running_.empty() && Clock::now() < deadline) {
      ::usleep(5000);
      std::erase_if(running_, [&](const auto& entry) { return has_ended(entry.first); });
    }
  };
  end_with(SIGTERM, std::chrono::seconds(2), [](pid_t pid) { return ::waitpid(pid, nullptr, WNOHANG) != 0; });
  // srun waits for a dead node. Once it is killed, a child of it gives the job back to Slurm, and needs time to.
  end_with(SIGKILL, std::chrono::seconds(10), [](pid_t pid) { return ::waitpid(-pid, nullptr, WNOHANG) < 0; });
  running_.clear();
}

ReceivedBootstrap receive_bootstrap(std::string_view channel, const Environment& environment) {
  if (channel == "variable") {
    AgentBootstrap bootstrap = decode_bootstrap(require(environment, kBootstrapVariable));
    if (bootstrap.program.empty()) bootstrap.program = program_from_variables(environment);
    return {std::move(bootstrap)};
  }
  if (channel != "stdin") {
    const auto text = read_file(std::string(channel), kMaxBootstrapSize);
    if (!text)
      throw system_failure(
          fmt::format("read {} on {}; run from a directory that all hosts share", quote(channel), local_host_name()));
    AgentBootstrap bootstrap = decode_bootstrap(*text);
    // Remove a file that is for this host alone now, since a coordinator that is killed could not do so later.
    if (bootstrap.index >= 0) ::unlink(std::string(channel).c_str());
    return {std::move(bootstrap)};
  }
  ReceivedBootstrap received{decode_bootstrap(read_line(STDIN_FILENO)),
                             FileDescriptor(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3))};
  const FileDescriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  ::dup2(nothing.get(), STDIN_FILENO);
  return received;
}

}  // namespace dlrun
