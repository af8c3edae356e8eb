#include "spank/node/address_exchange.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::spank {
namespace {

using namespace std::chrono_literals;

// Long enough for a slow node's prolog.
constexpr auto kTimeout = 300s;
constexpr std::size_t kMaxOpenConnections = 256;

// The question is a few bytes, sent at once, so it arrives in one piece. Gives the number of ranks that were told.
int answer(int connection, const std::string& run_id, const std::string& address) {
  std::string question(run_id.size() + 16, '\0');
  const ssize_t size = ::recv(connection, question.data(), question.size(), MSG_DONTWAIT);
  question.resize(std::max<ssize_t>(size, 0));
  const auto words = split(question, ' ');
  if (words.empty() || words.size() > 2 || words[0] != run_id) return 0;
  const int ranks = words.size() == 1 ? 1 : parse_number(words[1], 1).value_or(0);
  return ranks > 0 && ::send(connection, address.data(), address.size(), MSG_NOSIGNAL) > 0 ? ranks : 0;
}

// Nothing at the deadline, or if the question was for several ranks and rank 0 has hung up on it.
std::optional<std::string> ask(const Endpoint& master, const std::string& run_id, int rank_count,
                               Clock::time_point deadline) {
  const std::string question = rank_count == 1 ? run_id : fmt::format("{} {}", run_id, rank_count);
  for (Duration pause = 2ms; Clock::now() < deadline; pause = std::min<Duration>(pause * 2, 500ms)) {
    const FileDescriptor connection = connect_to(master.host, master.port, deadline);
    if (connection && ::send(connection.get(), question.data(), question.size(), MSG_NOSIGNAL) > 0) {
      auto address = read_to_end(connection.get(), 100, deadline);
      if (address && IpAddress::parse(*address)) return address;
      if (rank_count > 1) break;
    }
    ::usleep(std::chrono::microseconds(pause).count());
  }
  return std::nullopt;
}

}  // namespace

void tell_master_address(const FileDescriptor& listener, const std::string& run_id, const std::string& address,
                         int askers) {
  const auto deadline = Clock::now() + kTimeout;
  std::deque<FileDescriptor> connections;
  while (askers > 0) {
    if (Clock::now() > deadline) {
      throw failure("{} ranks did not ask rank 0 for its address within {} s; give it with --dl-master-addr", askers,
                    kTimeout.count());
    }
    std::vector<pollfd> watched{{listener.get(), POLLIN, 0}};
    for (const auto& connection : connections) watched.push_back({connection.get(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), 1000) <= 0) continue;
    for (std::size_t i = 0; i < connections.size(); ++i) {
      if (watched[i + 1].revents == 0) continue;
      askers -= answer(connections[i].get(), run_id, address);
      connections[i].reset();
    }
    if (watched[0].revents != 0) connections.emplace_back(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    std::erase_if(connections, [](const auto& connection) { return !connection; });
    if (connections.size() > kMaxOpenConnections) connections.pop_front();  // A real asker will try again.
  }
}

std::string ask_master_address(const Endpoint& master, const std::string& run_id, SharedAddress& shared,
                               int rank_count) {
  using State = SharedAddress::State;
  const auto deadline = Clock::now() + kTimeout;
  if (State unasked = State::kUnasked; shared.state.compare_exchange_strong(unasked, State::kAsking)) {
    const auto address = ask(master, run_id, rank_count, deadline);
    if (address) address->copy(shared.text.data(), shared.text.size() - 1);
    shared.state = address ? State::kKnown : State::kEachAsks;
  }
  for (Duration pause = 1ms; shared.state == State::kAsking && Clock::now() < deadline;
       pause = std::min<Duration>(pause * 2, 20ms)) {
    ::usleep(std::chrono::microseconds(pause).count());
  }
  if (shared.state == State::kKnown) return shared.text.data();
  if (auto address = ask(master, run_id, 1, deadline)) return *std::move(address);
  throw failure("rank 0 did not tell its address at {} within {} s; give it with --dl-master-addr",
                format_endpoint(master.host, master.port), kTimeout.count());
}

}  // namespace dlrun::spank
