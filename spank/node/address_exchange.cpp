#include "spank/node/address_exchange.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"

namespace dlrun::spank {
namespace {

using namespace std::chrono_literals;

// Long enough for a slow node's prolog.
constexpr auto kTimeout = 300s;
constexpr std::size_t kMaxOpenConnections = 256;

// The question is a few bytes, sent at once, so it arrives in one piece.
bool answer(int connection, const std::string& run_id, const std::string& address) {
  std::string question(run_id.size() + 1, '\0');
  const ssize_t size = ::recv(connection, question.data(), question.size(), MSG_DONTWAIT);
  question.resize(std::max<ssize_t>(size, 0));
  return question == run_id && ::send(connection, address.data(), address.size(), MSG_NOSIGNAL) > 0;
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
      if (answer(connections[i].get(), run_id, address)) --askers;
      connections[i].reset();
    }
    if (watched[0].revents != 0) connections.emplace_back(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    std::erase_if(connections, [](const auto& connection) { return !connection; });
    if (connections.size() > kMaxOpenConnections) connections.pop_front();  // A real asker will try again.
  }
}

std::string ask_master_address(const std::string& host, int port, const std::string& run_id) {
  const auto deadline = Clock::now() + kTimeout;
  for (Duration pause = 2ms; Clock::now() < deadline; pause = std::min<Duration>(pause * 2, 500ms)) {
    const FileDescriptor connection = connect_to(host, port, deadline);
    if (connection && ::send(connection.get(), run_id.data(), run_id.size(), MSG_NOSIGNAL) > 0) {
      const auto address = read_to_end(connection.get(), 100, deadline);
      if (address && IpAddress::parse(*address)) return *address;
    }
    ::usleep(std::chrono::microseconds(pause).count());
  }
  throw failure("rank 0 did not tell its address at {} within {} s; give it with --dl-master-addr",
                format_endpoint(host, port), kTimeout.count());
}

}  // namespace dlrun::spank
