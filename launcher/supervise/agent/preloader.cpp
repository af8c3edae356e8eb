#include "supervise/agent/preloader.hpp"

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/placement/affinity.hpp"
#include "io/descriptor_passing.hpp"

namespace dlrun {
namespace {

constexpr const char* kModulesVariable = "DL_PRELOAD";
constexpr int kProbeAnswer = 86;  // What sitecustomize.py exits with when it is given no module.
constexpr Duration kForkTimeout = std::chrono::seconds(60);
constexpr std::size_t kMaxReportSize = 256 << 10;

void check_interpreter(const std::vector<std::string>& argv, const Options& options) {
  if (!base_name(argv.at(0)).starts_with("python")) {
    throw usage_error("{} needs Python as the program, not {}; write `python SCRIPT`", options.flag("preload"),
                      quote(argv[0]));
  }
  for (std::size_t i = 1; i < argv.size() && argv[i].starts_with('-') && !argv[i].starts_with("--"); ++i) {
    const std::string& flags = argv[i];
    const std::size_t end = flags.find_first_of("cmWX");  // These take a value.
    if (const std::size_t at = flags.find_first_of("EIS"); at < end) {
      throw usage_error("{} works through sitecustomize, which python -{} does not load; leave one of them out",
                        options.flag("preload"), flags[at]);
    }
    if (end != std::string::npos && std::islower(flags[end]) != 0) return;
    if (end == flags.size() - 1) ++i;
  }
}

// The importing process gets the variables that all ranks share. It is bound like the first rank, so that thread pools
// get the right size.
RankProcess parent_of(const std::vector<RankProcess>& ranks) {
  RankProcess parent{.spec = {.argv = ranks.at(0).spec.argv, .environment = ranks[0].spec.environment},
                     .placement = ranks[0].placement};
  for (const RankProcess& rank : ranks) {
    std::erase_if(parent.spec.environment, [&](const auto& entry) {
      const auto found = rank.spec.environment.find(entry.first);
      return found == rank.spec.environment.end() || found->second != entry.second;
    });
  }
  parent.spec.environment.erase("DL_PROBE");
  return parent;
}

std::optional<std::string> find_early_obstacle(const std::vector<RankProcess>& ranks) {
  for (const RankProcess& rank : ranks) {
    if (rank.spec.argv != ranks[0].spec.argv) return "the ranks have different command lines";
    if (rank.placement.cpus == ranks[0].placement.cpus) continue;
    for (const char* name : {"OMP_PLACES", "OMP_PROC_BIND", "KMP_AFFINITY"}) {
      const auto value = lookup(rank.spec.environment, name);
      if (value && !std::set<std::string>{"false", "FALSE", "none", "disabled"}.contains(*value)) {
        return fmt::format("with {}, OpenMP chooses its CPUs at import", name);
      }
    }
  }
  return std::nullopt;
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

std::string order_for(const RankProcess& rank, const RankProcess& parent) {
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

Preloader::Preloader(EventLoop& loop, const Options& options, Callback settled)
    : loop_(loop), options_(options), settled_(std::move(settled)) {}

bool Preloader::load(const std::vector<RankProcess>& ranks) {
  if (!missing_module_.empty()) {
    throw usage_error("{} names {}, but {} on {} has no such module", options_.flag("preload"), quote(missing_module_),
                      printable(parent_.spec.argv.at(0)), local_host_name());
  }
  if (phase_ == Phase::kProbing || phase_ == Phase::kImporting) return false;
  RankProcess parent = parent_of(ranks);
  if (!obstacle_ && !suits(parent)) {
    check_interpreter(parent.spec.argv, options_);
    obstacle_ = find_early_obstacle(ranks);
    if (obstacle_) return true;
    parent_ = std::move(parent);
    start_process(Phase::kProbing);
    return false;
  }
  // This explains more than the KeyError that it may have led to.
  if (auto readers = find_rank_readers(ranks)) obstacle_ = std::move(readers);
  if (obstacle_) end_process();
  return true;
}

// Between attempts, a node may get other ranks, another port or another world size.
bool Preloader::suits(const RankProcess& parent) const {
  const auto is_as_read = [&](const auto& entry) {
    return lookup(parent.spec.environment, entry.first) == lookup(parent_.spec.environment, entry.first);
  };
  return phase_ == Phase::kLoaded && pid_ != 0 && parent.spec.argv == parent_.spec.argv &&
         std::all_of(readers_.begin(), readers_.end(), is_as_read);
}

std::optional<std::string> Preloader::find_rank_readers(const std::vector<RankProcess>& ranks) const {
  std::vector<std::string> findings;
  for (const auto& [name, module] : readers_) {
    const auto has_its_own = [this, &variable = name](const RankProcess& rank) {
      return !parent_.spec.environment.contains(variable) && rank.spec.environment.contains(variable);
    };
    if (std::any_of(ranks.begin(), ranks.end(), has_its_own)) findings.push_back(module + " reads " + name);
  }
  return findings.empty() ? std::nullopt : std::optional(join(findings, ", ") + " at import");
}

// An interpreter that missed our hook would run the script outside any rank. So first try it with no script.
void Preloader::start_process(Phase phase) {
  end_process();
  auto [ours, theirs] = socket_pair(SOCK_SEQPACKET);
  // Each rank repeats what the import has printed.
  const FileDescriptor out(::memfd_create("stdout", MFD_CLOEXEC));
  const FileDescriptor err(::memfd_create("stderr", MFD_CLOEXEC));
  if (!out || !err) throw system_failure("make a file in memory");
  ChildSpec spec = parent_.spec;
  if (phase == Phase::kProbing) spec.argv = {spec.argv[0], "-c", ""};
  spec.environment[kModulesVariable] = phase == Phase::kProbing ? "" : join(options_.preload, ",");
  spec.streams = {theirs.get(), out.get(), err.get()};
  spec.process_group = ::getpgrp();  // A lone rank can join the terminal's group only from within its session.
  spec.death_signal = SIGKILL;
  spec.before_exec = [this] { apply_placement(parent_.placement); };
  pid_ = spawn(spec);
  phase_ = phase;
  if (phase == Phase::kProbing) return;
  socket_.emplace(loop_, std::move(ours));
  socket_->when_readable([this] { read_report(); });
}

void Preloader::read_report() {
  std::string report(kMaxReportSize, '\0');
  const ssize_t size = ::recv(socket_->fd(), report.data(), report.size(), 0);
  if (size < 0 && errno == EAGAIN) socket_->when_readable([this] { read_report(); });
  const auto fields = split(std::string_view(report).substr(0, std::max<ssize_t>(size, 0)), '\0');
  if (fields.size() < 2) return;  // It has died, and note_ended will say how.
  readers_.clear();
  for (std::size_t i = 2; i + 1 < fields.size(); i += 2) readers_.emplace(fields[i], fields[i + 1]);
  if (fields[0] == "missing") missing_module_ = fields[1];
  settle(fields[0] == "ready" ? std::nullopt : std::optional<std::string>(fields[1]));
}

void Preloader::note_ended(pid_t child, int wait_status) {
  if (child != pid_) return;
  pid_ = 0;
  if (phase_ == Phase::kImporting) settle("the importing process " + describe_wait_status(wait_status));
  if (phase_ != Phase::kProbing) return;
  try {
    if (exit_code_of_wait_status(wait_status) != kProbeAnswer) {
      throw failure("{} is older than Python 3.9, or ignores PYTHONPATH", quote(parent_.spec.argv[0]));
    }
    start_process(Phase::kImporting);
  } catch (const Error& error) {
    settle(error.what());
  }
}

void Preloader::settle(std::optional<std::string> obstacle) {
  phase_ = Phase::kLoaded;
  obstacle_ = std::move(obstacle);
  loop_.post(settled_);
}

void Preloader::end_process() {
  if (pid_ != 0) ::kill(std::exchange(pid_, 0), SIGKILL);
  socket_.reset();
}

std::vector<pid_t> Preloader::fork(const std::vector<RankProcess>& ranks) {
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
    if (!write_all(lines[i].get(), order_for(ranks[i], parent_))) throw lost_contact();
    ::shutdown(lines[i].get(), SHUT_WR);
  }
  std::vector<pid_t> pids;
  pids.reserve(lines.size());
  for (const FileDescriptor& line : lines) pids.push_back(read_answer(line.get()));
  return pids;
}

}  // namespace dlrun
