// PMI-1: one line of KEY=VALUE words for each request, and one for its reply.
#include <poll.h>
#include <unistd.h>

#include <set>

#include "clusters/broadcast.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

using namespace std::chrono_literals;

constexpr Duration kReplyTimeout = 60s;
constexpr std::size_t kLongestReply = 1 << 16;
constexpr std::size_t kPieceSize = 256;  // Hydra's values end at 1024 characters.

}  // namespace

Pmi::Pmi(const Environment& environment) {
  if (const auto port = lookup(environment, "PMI_PORT")) {
    const Endpoint proxy = parse_endpoint(*port, 0);
    dialled_ = connect_to(proxy.host, proxy.port, Clock::now() + kReplyTimeout);
    if (!dialled_) throw system_failure("reach mpiexec at PMI_PORT=" + printable(*port));
    socket_ = dialled_.get();
    Fields told = ask(fmt::format("cmd=initack pmiid={}", require_number(environment, "PMI_ID")), kReplyTimeout);
    while (!told.contains("debug")) told.merge(read_reply(kReplyTimeout));
    rank_ = require_number(told, "rank");
    size_ = require_number(told, "size");
  } else {
    socket_ = require_number(environment, "PMI_FD");  // Left open for a rank that calls MPI_Init.
    rank_ = require_number(environment, "PMI_RANK");
    size_ = require_number(environment, "PMI_SIZE");
  }
  ask("cmd=init pmi_version=1 pmi_subversion=1", kReplyTimeout);
  store_ = ask("cmd=get_my_kvsname", kReplyTimeout)["kvsname"];
}

// Byte by byte, since whatever follows the line may be meant for a rank.
Pmi::Fields Pmi::read_reply(Duration timeout) const {
  const auto deadline = Clock::now() + timeout;
  std::string line;
  for (char byte = 0; byte != '\n'; line += byte) {
    if (!wait_until_ready(socket_, POLLIN, deadline)) {
      throw Error(kExitTimeout,
                  fmt::format("no answer from mpiexec on {} within {}; each of its processes must run dlrun",
                              local_host_name(), format_duration(timeout)));
    }
    if (::read(socket_, &byte, 1) != 1 || line.size() > kLongestReply) {
      throw failure("lost mpiexec on {}; start each dlrun with an mpiexec of its own", local_host_name());
    }
  }
  Fields fields;
  for (const auto word : split_words(line)) {
    const auto equals = word.find('=');
    fields.emplace(word.substr(0, equals), word.substr(equals + 1));
  }
  return fields;
}

Pmi::Fields Pmi::ask(const std::string& request, Duration timeout) const {
  if (!write_all(socket_, request + "\n")) {
    throw failure("{}; start each dlrun with an mpiexec of its own, and keep the descriptor PMI_FD open",
                  system_failure("talk to mpiexec on " + local_host_name()).what());
  }
  Fields reply = read_reply(timeout);
  if (lookup(reply, "rc").value_or("0") != "0") {
    throw failure("mpiexec refused {} with {}; start dlrun with --hosts instead", request.substr(0, request.find(' ')),
                  quote(reply["msg"]));
  }
  return reply;
}

std::string Pmi::get(const std::string& key) const {
  return ask(fmt::format("cmd=get kvsname={} key={}", store_, key), kReplyTimeout)["value"];
}

int Pmi::count_hosts() const {
  const std::string mapping = get("PMI_process_mapping");
  const auto count = count_hosts_in_mapping(mapping, size_);
  if (!count)
    throw failure("cannot read mpiexec's map of processes, {}; start dlrun with --hosts instead", quote(mapping));
  return *count;
}

std::string Pmi::broadcast(const std::optional<std::string>& line, Duration timeout) const {
  // The last piece is the one with a full stop.
  std::string text = line ? *line + "." : "";
  for (std::size_t at = 0; at < text.size(); at += kPieceSize) {
    ask(fmt::format("cmd=put kvsname={} key=dlrun-{} value={}", store_, at, text.substr(at, kPieceSize)),
        kReplyTimeout);
  }
  ask("cmd=barrier_in", timeout);
  while (!text.ends_with('.')) {
    const std::string piece = get(fmt::format("dlrun-{}", text.size()));
    if (piece.empty() || text.size() > kLongestReply) {
      throw failure("mpiexec garbled the coordinator's address; {}", kGiveEndpoint);
    }
    text += piece;
  }
  text.pop_back();
  return text;
}

// If a rank has called MPI_Finalize, Hydra has closed the connection already.
void Pmi::finalize() const {
  if (write_all(socket_, "cmd=finalize\n")) read_to_end(socket_, 0, Clock::now() + 1s);
}

// Each block is (first host, hosts, processes on each), and the blocks repeat until all processes have a host.
std::optional<int> count_hosts_in_mapping(std::string_view mapping, int process_count) {
  constexpr std::string_view kStart = "(vector,";
  if (!mapping.starts_with(kStart)) return std::nullopt;
  std::vector<int> numbers;
  for (auto field : split(mapping.substr(kStart.size()), ',')) {
    while (field.starts_with('(')) field.remove_prefix(1);
    while (field.ends_with(')')) field.remove_suffix(1);
    const auto number = parse_number(field, numbers.size() % 3 == 0 ? 0 : 1, kMaxNodes);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  if (process_count < 1 || numbers.empty() || numbers.size() % 3 != 0) return std::nullopt;
  std::set<int> hosts;
  for (std::size_t block = 0; block < numbers.size(); block += 3) {
    for (int i = 0; i < numbers[block + 1] && process_count > 0; ++i, process_count -= numbers[block + 2]) {
      hosts.insert(numbers[block] + i);
    }
  }
  return static_cast<int>(hosts.size());
}

}  // namespace dlrun::clusters
