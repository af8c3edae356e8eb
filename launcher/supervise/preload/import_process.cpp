#include "supervise/preload/import_process.hpp"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/affinity.hpp"
#include "io/descriptor_passing.hpp"

namespace dlrun {
namespace {

constexpr const char* kModulesVariable = "DL_PRELOAD";
constexpr const char* kOwnVariables = "DL_PRELOAD_OWN";
constexpr int kProbeAnswer = 86;  // What sitecustomize.py exits with when it is given no module.
constexpr Duration kForkTimeout = std::chrono::seconds(60);
constexpr std::size_t kMaxReportSize = 256 << 10;

// Becomes the command that it reads from its input. So Python starts with exactly the variables that a wrapper had
// made, also inside a container, and none of them shows on a command line.
constexpr const char* kStartAsTold =
    "import os; directory, count, *words = os.read(0, 1 << 20).split(b'\\0')[:-1]; os.chdir(directory); "
    "os.execve(words[0], words[:int(count)], dict(word.split(b'=', 1) for word in words[int(count):]))";

void start_as_told(ChildSpec& spec, const Import& request, int socket) {
  std::string told = fmt::format("{1}{0}{2}{0}", '\0', request.directory, spec.argv.size());
  for (const std::string& word : spec.argv) told += word + '\0';
  for (const auto& [name, value] : spec.environment) told += fmt::format("{}={}{}", name, value, '\0');
  if (::send(socket, told.data(), told.size(), MSG_DONTWAIT) < 0) throw system_failure("pass Python its variables");
  spec.argv = {spec.argv.at(0), "-ISc", kStartAsTold};
  if (request.container.empty()) return;
  spec.argv.insert(spec.argv.begin(), request.container.begin(), request.container.end());
  spec.environment = request.outer_environment;
}

std::array<FileDescriptor, 2> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) throw system_failure("make a socket pair");
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

Error lost_contact() {
  return failure("the preloading Python on {} has forked no rank; it may be out of memory", local_host_name());
}

void send_packet(int socket, const std::vector<int>& descriptors = {}) {
  if (!wait_until_ready(socket, POLLOUT, Clock::now() + kForkTimeout) || !send_descriptors(socket, ".", descriptors)) {
    throw lost_contact();
  }
}

std::string order_for(const RankProcess& rank, const Import& request) {
  const RankProcess& parent = request.process;
  std::string order;
  const auto add = [&](std::string_view verb, const auto& value) {
    order += fmt::format("{} {}{}", verb, value, '\0');
  };
  add("parent", ::getpid());
  add("group", rank.spec.process_group);
  if (!rank.cgroup_members.empty()) add("cgroup", rank.cgroup_members);
  if (!rank.placement.cpus.empty()) add("cpus", fmt::to_string(fmt::join(rank.placement.cpus, " ")));
  if (rank.placement.numa != parent.placement.numa) {
    add("memory", fmt::to_string(fmt::join(memory_policy_call(rank.placement.numa), " ")));
  }
  if (rank.replaces != 0) {
    add("like", rank.replaces);
    const std::size_t fixed = parent.spec.argv.size() - request.script_arguments;
    add("drop-arguments", request.script_arguments);
    for (const std::string& word : std::span(rank.spec.argv).subspan(fixed)) add("argument", word);
  }
  // Only what differs, so that what a module has set stays.
  const Environment& had = parent.spec.environment;
  for (const auto& [name, value] : rank.spec.environment) {
    if (!had.contains(name) || had.at(name) != value) add("set", name + "=" + value);
  }
  for (const auto& [name, value] : had) {
    if (!rank.spec.environment.contains(name)) add("unset", name);
  }
  return order;
}

pid_t read_answer(int line) {
  const std::string answer = read_to_end(line, 4096, Clock::now() + kForkTimeout).value_or("");
  const std::size_t end = answer.find('\0');
  const auto pid = parse_number(std::string_view(answer).substr(0, end), 1);
  if (!pid || end == std::string::npos) throw lost_contact();
  if (end + 1 < answer.size()) throw failure("a rank on {} {}", local_host_name(), printable(answer.substr(end + 1)));
  return *pid;
}

}  // namespace

bool Import::is_for_same_script(const Import& other) const {
  const auto start_of = [](const Import& request) {
    return std::span(request.process.spec.argv).first(request.process.spec.argv.size() - request.script_arguments);
  };
  return directory == other.directory && std::ranges::equal(start_of(*this), start_of(other));
}

ImportProcess::ImportProcess(EventLoop& loop, const Options& options, Callback settled)
    : loop_(loop), options_(options), settled_(std::move(settled)) {}

void ImportProcess::start(Import request) {
  request_ = std::move(request);
  start_process(request_.directory.empty() ? Phase::kProbing : Phase::kImporting);
}

// Between attempts, a node may get other ranks, another port or another world size.
bool ImportProcess::suits(const Import& wanted) const {
  const Environment& had = request_.process.spec.environment;
  const Environment& has = wanted.process.spec.environment;
  const auto is_as_read = [&](const auto& entry) {
    return lookup(has, entry.first) == lookup(had, entry.first) && !wanted.own_variables.contains(entry.first);
  };
  // The loader and Python itself read theirs where we cannot see it.
  const auto is_as_at_start = [&](const auto& entry) {
    const bool is_read_at_start = entry.first.starts_with("LD_") || entry.first.starts_with("PYTHON");
    return !is_read_at_start || lookup(has, entry.first) == lookup(had, entry.first);
  };
  if (readers_.contains("sys.argv") && wanted.process.spec.argv != request_.process.spec.argv) return false;
  return phase_ == Phase::kLoaded && pid_ != 0 && request_.is_for_same_script(wanted) &&
         std::ranges::all_of(readers_, is_as_read) && std::ranges::all_of(had, is_as_at_start) &&
         std::ranges::all_of(has, is_as_at_start);
}

// An interpreter that missed our hook would run the script outside any rank. So first try it with no script.
void ImportProcess::start_process(Phase phase) {
  end();
  auto [ours, theirs] = socket_pair(SOCK_SEQPACKET);
  // Each rank repeats what the import has printed.
  const FileDescriptor out(::memfd_create("stdout", MFD_CLOEXEC));
  const FileDescriptor err(::memfd_create("stderr", MFD_CLOEXEC));
  if (!out || !err) throw system_failure("make a file in memory");
  ChildSpec spec = request_.process.spec;
  if (phase == Phase::kProbing) spec.argv = {spec.argv[0], "-c", ""};
  spec.environment[kModulesVariable] = phase == Phase::kProbing ? "" : join(options_.preload, ",");
  spec.environment[kOwnVariables] = fmt::to_string(fmt::join(request_.own_variables, " "));
  if (!request_.directory.empty()) start_as_told(spec, request_, ours.get());
  spec.streams = {theirs.get(), out.get(), err.get()};
  spec.process_group = ::getpgrp();  // A lone rank can join the terminal's group only from within its session.
  spec.death_signal = SIGKILL;
  spec.before_exec = [this] { apply_placement(request_.process.placement); };
  pid_ = spawn(spec);
  phase_ = phase;
  if (phase == Phase::kProbing) return;
  socket_.emplace(loop_, std::move(ours));
  socket_->when_readable([this] { read_report(); });
}

void ImportProcess::read_report() {
  std::string report(kMaxReportSize, '\0');
  const ssize_t size = ::recv(socket_->fd(), report.data(), report.size(), 0);
  if (size < 0 && errno == EAGAIN) socket_->when_readable([this] { read_report(); });
  const auto fields = split(std::string_view(report).substr(0, std::max<ssize_t>(size, 0)), '\0');
  if (fields.size() < 2) return;  // It has died, and note_ended will say how.
  readers_.clear();
  std::vector<std::string> rank_readers;
  for (std::size_t i = 2; i + 1 < fields.size(); i += 2) {
    const auto& [name, module] = *readers_.emplace(fields[i], fields[i + 1]).first;
    if (request_.own_variables.contains(name)) rank_readers.push_back(fmt::format("{} reads {}", module, name));
  }
  std::optional<std::string> obstacle;
  if (fields[0] == "ready") {
    left_out_ = fields[1];
  } else if (fields[0] == "missing") {
    missing_module_ = fields[1];
    obstacle = fmt::format("{} has no module {}", request_.process.spec.argv[0], missing_module_);
  } else {
    obstacle = fields[1];
  }
  // This explains more than the KeyError that it may have led to.
  settle(rank_readers.empty() ? obstacle : join(rank_readers, ", ") + " at import");
}

void ImportProcess::note_ended(pid_t child, int wait_status) {
  if (child != pid_) return;
  pid_ = 0;
  if (phase_ == Phase::kImporting) settle("the importing process " + describe_wait_status(wait_status));
  if (phase_ != Phase::kProbing) return;
  try {
    if (exit_code_of_wait_status(wait_status) != kProbeAnswer) {
      throw failure("{} is older than Python 3.9, or ignores PYTHONPATH", quote(request_.process.spec.argv[0]));
    }
    start_process(Phase::kImporting);
  } catch (const Error& error) {
    settle(error.what());
  }
}

void ImportProcess::settle(std::optional<std::string> obstacle) {
  phase_ = Phase::kLoaded;
  obstacle_ = std::move(obstacle);
  if (obstacle_) end();
  loop_.post(settled_);
}

void ImportProcess::end() {
  if (pid_ != 0) ::kill(std::exchange(pid_, 0), SIGKILL);
  socket_.reset();
}

std::vector<pid_t> ImportProcess::fork(const std::vector<RankProcess>& ranks) {
  const int socket = socket_->fd();
  std::vector<FileDescriptor> lines;
  send_packet(socket);
  for (const RankProcess& rank : ranks) {
    auto [ours, theirs] = socket_pair(SOCK_STREAM);
    std::vector<int> descriptors;
    for (const int stream : rank.spec.streams) {
      descriptors.push_back(stream >= 0 ? stream : static_cast<int>(descriptors.size()));
    }
    descriptors.push_back(theirs.get());
    send_packet(socket, descriptors);
    lines.push_back(std::move(ours));
  }
  send_packet(socket);
  char adopted = 0;
  if (!wait_until_ready(socket, POLLIN, Clock::now() + kForkTimeout) || ::recv(socket, &adopted, 1, 0) != 1) {
    throw lost_contact();
  }
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (!write_all(lines[i].get(), order_for(ranks[i], request_))) throw lost_contact();
    ::shutdown(lines[i].get(), SHUT_WR);
  }
  std::vector<pid_t> pids;
  pids.reserve(lines.size());
  for (const FileDescriptor& line : lines) pids.push_back(read_answer(line.get()));
  return pids;
}

}  // namespace dlrun
