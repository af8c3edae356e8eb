#include "dlrun/probe/probe_client.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/stacks.hpp"
#include "dlrun/probe/local_socket.hpp"
#include "dlrun/probe/records.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSignalAfter = 700ms;
constexpr Duration kTakeGilForHeldAfter = 1500ms;
constexpr Duration kAnswerTimeout = 3s;
constexpr std::size_t kMaxAnswerSize = 32 << 20;

struct Asked {
  ProbeAnswer answer;
  std::string pipe_path;
  std::string pipe_name;  // What that path must lead to.
  FileDescriptor socket;  // Until the answer is complete.
  std::string received;
  FileDescriptor pipe;  // Once it has been signalled.
  std::string dump;
};

// False at the end.
bool read_available(int fd, std::string& text) {
  std::array<char, 65536> chunk;
  ssize_t count = 0;
  while (text.size() < kMaxAnswerSize && (count = ::read(fd, chunk.data(), chunk.size())) > 0) {
    text.append(chunk.data(), count);
  }
  return count < 0 && (errno == EAGAIN || errno == EINTR);
}

// We can read only our own processes' descriptors.
bool holds_socket(int pid, const std::string& inode) {
  const std::string directory = fmt::format("/proc/{}/fd/", pid);
  return std::ranges::any_of(directory_entries(directory), [&](const std::string& fd) {
    return link_target(directory + fd) == "socket:[" + inode + "]";
  });
}

std::optional<Asked> ask(const std::string& name, const std::string& inode, const std::set<std::uint64_t>& journals,
                         Question question) {
  const auto parts = split(name, '/');
  if (parts.size() < 6) return std::nullopt;
  const std::uint64_t journal = std::strtoull(std::string(parts[1]).c_str(), nullptr, 10);
  const auto rank = parse_number(parts[2]);
  if (!journals.contains(journal) || !rank) return std::nullopt;
  Asked asked{.answer = {journal, std::strtoll(std::string(parts[5]).c_str(), nullptr, 10), {.rank = *rank}}};
  asked.socket = connect_locally(name);
  const bool is_connected = static_cast<bool>(asked.socket);
  // The backlog of a process that has long been unable to answer is full.
  const auto pid = is_connected ? own_peer(asked.socket.get()) : parse_number(parts[3]);
  if (pid.value_or(0) <= 0) return std::nullopt;
  asked.answer.evidence.pid = *pid;
  asked.pipe_path = fmt::format("/proc/{}/fd/{}", *pid, parts[4]);
  asked.pipe_name = fmt::format("pipe:[{}]", parts[5]);
  if (!is_connected && !holds_socket(*pid, inode)) return std::nullopt;

  std::string line = question.only_progress ? "progress\n" : "evidence\n";
  if (question.sample > 0ms) line = fmt::format("sample {}\n", question.sample.count());
  ::send(asked.socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
  return asked;
}

void signal_for_stack(Asked& asked) {
  const pid_t pid = asked.answer.evidence.pid;
  if (link_target(asked.pipe_path) != asked.pipe_name) return;
  asked.pipe.reset(::open(asked.pipe_path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::string stale;
  if (asked.pipe && read_available(asked.pipe.get(), stale)) ::kill(pid, SIGURG);
}

void read_answer(Asked& asked) {
  ProbeAnswer& answer = asked.answer;
  const int rank = answer.evidence.rank;
  const int pid = answer.evidence.pid;
  const auto lines = split(asked.received, '\n');
  try {
    const Json json = Json::parse(lines.size() > 1 ? lines[lines.size() - 2] : "");
    answer.evidence = from_json<RankEvidence>(json["evidence"]);
    read_field(json["worker"], answer.worker);
    read_field(json["waits_for_child"], answer.waits_for_child);
    read_field(json["has_torch"], answer.has_torch);
    read_field(json["began_at_ms"], answer.began_at_ms);
  } catch (const Error&) {
    answer.evidence.stack = parse_stack_dump(asked.dump);
    answer.evidence.holds_gil = !answer.evidence.stack.empty();
  }
  answer.evidence.rank = rank;
  answer.evidence.pid = pid;
}

// The probe's thread sleeps while it waits for the GIL. On a busy machine it may only be waiting for a CPU.
bool may_yet_answer(const Asked& asked) {
  const std::string threads = fmt::format("/proc/{}/task/", asked.answer.evidence.pid);
  return std::ranges::any_of(directory_entries(threads), [&](const std::string& thread) {
    return file_text(threads + thread + "/stat").find("(dlrun-probe) R") != std::string::npos;
  });
}

// Whether there is more to wait for.
bool follow(Asked& asked, Clock::duration waited, Question question) {
  if (asked.socket && !read_available(asked.socket.get(), asked.received)) asked.socket.reset();
  if (asked.pipe) read_available(asked.pipe.get(), asked.dump);
  if (!asked.received.empty()) return static_cast<bool>(asked.socket);
  if (waited < 0ms) return static_cast<bool>(asked.socket);
  const auto stat = read_process_stat(asked.answer.evidence.pid);
  if (!stat || stat->is_stopped || stat->wait_status) return false;
  if (waited < kSignalAfter) return true;
  if (question.only_progress) return false;
  if (!asked.pipe && !may_yet_answer(asked)) signal_for_stack(asked);
  return asked.dump.empty() || waited < kTakeGilForHeldAfter || may_yet_answer(asked);
}

}  // namespace

std::vector<ProbeAnswer> ask_probes(const std::set<std::uint64_t>& journals, Question question) {
  std::vector<Asked> all;
  for (const auto& [name, inode] : list_local_sockets("dlrun-probe/")) {
    if (auto asked = ask(name, inode, journals, question)) all.push_back(*std::move(asked));
  }
  const auto due = Clock::now() + question.sample;
  std::vector<Asked*> open;
  open.reserve(all.size());
  for (Asked& asked : all) open.push_back(&asked);
  while (!open.empty() && Clock::now() < due + kAnswerTimeout) {
    std::vector<pollfd> watched;
    watched.reserve(open.size());
    for (const Asked* asked : open) watched.push_back({asked->socket.get(), POLLIN, 0});
    ::poll(watched.data(), watched.size(), 50);
    std::erase_if(open, [&](Asked* asked) { return !follow(*asked, Clock::now() - due, question); });
  }
  std::vector<ProbeAnswer> answers;
  answers.reserve(all.size());
  for (Asked& asked : all) {
    read_answer(asked);
    answers.push_back(std::move(asked.answer));
  }
  return answers;
}

}  // namespace dlrun
