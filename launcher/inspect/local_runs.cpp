#include "inspect/local_runs.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "dlrun/probe/local_socket.hpp"
#include "dlrun/probe/node_evidence.hpp"
#include "supervise/protocol/frames.hpp"

namespace dlrun::inspect {
namespace {

constexpr Duration kGreetingTimeout = std::chrono::seconds(1);
constexpr Duration kAgentTimeout = std::chrono::seconds(5);

// See supervise/session/inspectors.hpp.
struct CoordinatorConnection {
  FileDescriptor socket;
  std::string received;
  JobEvidence run;

  std::optional<JobEvidence> read(Clock::time_point deadline) {
    for (;;) {
      std::string_view rest = received;
      if (auto message = decode_message(rest, kMaxMessageSize)) {
        received.erase(0, received.size() - rest.size());
        if (auto* evidence = std::get_if<Evidence>(&message->body)) return std::move(evidence->node);
        continue;
      }
      std::array<char, 65536> chunk;
      const ssize_t count =
          wait_until_ready(socket.get(), POLLIN, deadline) ? ::read(socket.get(), chunk.data(), chunk.size()) : 0;
      if (count <= 0) return std::nullopt;
      received.append(chunk.data(), count);
    }
  }
};

std::vector<CoordinatorConnection> connect_to_coordinators() {
  std::vector<CoordinatorConnection> connections;
  for (const auto& [name, inode] : list_local_sockets(kCoordinatorSocketPrefix)) {
    CoordinatorConnection connection{connect_locally(name)};
    if (!connection.socket || !own_peer(connection.socket.get())) continue;
    auto run = connection.read(Clock::now() + kGreetingTimeout);
    if (!run) continue;
    connection.run = *std::move(run);
    connections.push_back(std::move(connection));
  }
  return connections;
}

JobEvidence ask_coordinator(CoordinatorConnection& connection, Question question) {
  JobEvidence job = connection.run;
  std::map<int, RankEvidence> ranks;
  for (RankEvidence& rank : job.ranks) ranks[rank.rank] = std::move(rank);
  write_all(connection.socket.get(),
            encode_message({.body = AskEvidence{.sample_ms = static_cast<int>(question.sample.count())}}));
  const auto deadline = Clock::now() + question.sample + kAgentTimeout;
  for (std::size_t left = job.silent_hosts.size(); left > 0; --left) {
    auto node = connection.read(deadline);
    if (!node) break;
    if (node->ranks.empty()) continue;
    const auto host = std::ranges::find(job.silent_hosts, node->ranks[0].host);
    if (host != job.silent_hosts.end()) job.silent_hosts.erase(host);
    for (RankEvidence& rank : node->ranks) ranks[rank.rank] = std::move(rank);
  }
  job.ranks.clear();
  for (auto& [number, rank] : ranks) job.ranks.push_back(std::move(rank));
  return job;
}

}  // namespace

std::vector<JobEvidence> list_local_runs() {
  std::vector<JobEvidence> runs;
  for (const CoordinatorConnection& connection : connect_to_coordinators()) runs.push_back(connection.run);
  for (const Journal& journal : find_journals()) {
    const RankStart& start = journal.ranks().begin()->second.start;
    if (std::ranges::count(runs, start.run, &JobEvidence::run) == 0)
      runs.push_back({start.run, start.name, start.world_size});
  }
  return runs;
}

JobEvidence ask_local_run(const std::string& run, Question question) {
  for (CoordinatorConnection& connection : connect_to_coordinators()) {
    if (connection.run.run == run) return ask_coordinator(connection, question);
  }
  auto journals = find_journals();
  std::erase_if(journals, [&](const Journal& journal) { return journal.ranks().begin()->second.start.run != run; });
  auto runs = merge_runs(collect_evidence(std::move(journals), question));
  return runs.empty() ? JobEvidence() : std::move(runs[0]);
}

}  // namespace dlrun::inspect
