#include "supervise/preload/wrapped_ranks.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/preload/shared_start.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMostImports = 4;
constexpr Duration kLongestWrapper = std::chrono::minutes(2);

}  // namespace

WrappedRanks::WrappedRanks(EventLoop& loop, const Options& options, Notices notices)
    : loop_(loop),
      options_(options),
      notices_(std::move(notices)),
      listener_(loop, "dlrun-preload/" + random_hex(8),
                [this](FileDescriptor socket, pid_t pid) { admit(std::move(socket), pid); }) {}

void WrappedRanks::expect(int rank, RankProcess& process, const std::set<std::string>& own_variables) {
  expected_[rank] = process;
  own_variables_ = own_variables;
  process.spec.environment[kPreloadCallVariable] = fmt::format("{} {}", listener_.name(), rank);
  no_call_timer_.after(kLongestWrapper, [this] { say_if_nobody_called(); });
}

void WrappedRanks::admit(FileDescriptor socket, pid_t pid) {
  const auto caller = callers_.emplace(callers_.end(), loop_, std::move(socket));
  caller->socket.when_readable([this, caller, pid] {
    auto python = read_wrapped_python(caller->socket.fd(), pid);
    if (!python || !expected_.contains(python->rank) ||
        !is_ranks_program(*python, expected_.at(python->rank).spec.argv)) {
      callers_.erase(caller);
      return;
    }
    has_had_call_ = true;
    if (const auto obstacle = find_obstacle(*python, expected_.at(python->rank).spec.argv)) {
      turn_away(caller, *obstacle);
      return;
    }
    caller->python = std::move(python);
    // It sends no more, so this means that it has died.
    caller->socket.when_readable([this, caller] {
      if (caller->forked != 0) ::kill(caller->forked, SIGKILL);
      callers_.erase(caller);
    });
    serve_waiting();
  });
}

void WrappedRanks::serve_waiting() {
  for (auto next = callers_.begin(); next != callers_.end();) {
    const auto caller = next++;
    if (!caller->python || caller->forked != 0) continue;
    const WrappedPython& python = *caller->python;
    const RankProcess& wrapper = expected_.at(python.rank);
    RankProcess process = wrapper;
    process.spec.argv = python.argv;
    process.spec.environment = python.environment;
    process.spec.streams = {python.streams[0].get(), python.streams[1].get(), python.streams[2].get()};
    process.replaces = python.pid;
    Import wanted = import_for(process, own_variables_);
    wanted.directory = python.directory;
    wanted.script_arguments = python.script_arguments;
    wanted.container = find_container(python, wrapper.spec.argv);
    wanted.outer_environment = import_for(wrapper, own_variables_).process.spec.environment;
    try {
      const auto binding = find_thread_binding(python.environment);
      if (binding && !own_variables_.empty()) throw failure("{}", *binding);
      if (ImportProcess* const importer = find_import(wanted)) fork_for(caller, *importer, process);
    } catch (const Error& error) {
      turn_away(caller, error.what());
    }
  }
}

// Null while the import goes on. Throws if there can be none.
ImportProcess* WrappedRanks::find_import(const Import& wanted) {
  auto importer =
      std::ranges::find_if(importers_, [&](const auto& each) { return each.request().is_for_same_script(wanted); });
  if (importer == importers_.end()) {
    if (importers_.size() == kMostImports) throw failure("the ranks run over {} different scripts", kMostImports);
    importer = importers_.emplace(importers_.end(), loop_, options_, [this] { serve_waiting(); });
  }
  if (importer->is_importing()) return nullptr;
  if (importer->obstacle()) throw failure("{}", *importer->obstacle());
  const bool was_in_use = !in_use_.insert(&*importer).second;
  if (importer->suits(wanted)) return &*importer;
  if (was_in_use) throw failure("the import reads a variable or an argument to which a wrapper gives different values");
  importer->start(wanted);
  return nullptr;
}

void WrappedRanks::fork_for(Callers::iterator caller, ImportProcess& importer, const RankProcess& process) const {
  notices_.imported(importer);
  caller->forked = importer.fork({process}).at(0);
  caller->python->streams.clear();  // Or a reader of them would wait for us.
  if (process.spec.process_group == 0) caller->kill_switch.emplace(caller->forked);
  write_all(caller->socket.fd(), fmt::format("{}\n", caller->forked));
}

void WrappedRanks::turn_away(Callers::iterator caller, const std::string& reason) {
  notices_.turned_off(reason);
  write_all(caller->socket.fd(), "0\n");
  callers_.erase(caller);
}

std::map<pid_t, pid_t> WrappedRanks::forked_for() const {
  std::map<pid_t, pid_t> pids;
  for (const Caller& caller : callers_) {
    if (caller.forked != 0) pids[caller.python->pid] = caller.forked;
  }
  return pids;
}

void WrappedRanks::note_ended(pid_t child, int wait_status) {
  for (ImportProcess& importer : importers_) importer.note_ended(child, wait_status);
  const auto caller = std::ranges::find(callers_, child, &Caller::forked);
  if (caller == callers_.end()) return;
  write_all(caller->socket.fd(), fmt::format("{}\n", wait_status));
  callers_.erase(caller);
}

void WrappedRanks::note_rank_ended(int rank) {
  if (expected_.erase(rank) > 0 && expected_.empty()) say_if_nobody_called();
  std::erase_if(callers_, [rank](const Caller& caller) {
    return caller.python && caller.python->rank == rank && caller.forked == 0;
  });
}

void WrappedRanks::say_if_nobody_called() {
  if (std::exchange(has_had_call_, true)) return;
  notices_.turned_off("the command has started no Python script that kept our PYTHONPATH");
}

std::set<pid_t> WrappedRanks::end_attempt() {
  no_call_timer_.cancel();
  expected_.clear();
  callers_.clear();
  in_use_.clear();
  has_had_call_ = false;
  std::set<pid_t> pids;
  for (const ImportProcess& importer : importers_) pids.insert(importer.pid());
  return pids;
}

}  // namespace dlrun
