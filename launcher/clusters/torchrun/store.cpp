// A broadcast through the TCPStore that torchrun's agent keeps at MASTER_PORT. A request is an opcode and its fields,
// in the host's byte order.
#include <poll.h>
#include <unistd.h>

#include <cstring>

#include "clusters/broadcast.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

using namespace std::chrono_literals;

enum class Opcode : char { kValidate = 0, kSet = 1, kGet = 3, kWait = 6, kDelete = 8 };

constexpr std::uint32_t kMagic = 0x3C85F7CE;
constexpr std::uint64_t kLongestLine = 1 << 16;
constexpr std::string_view kKey = "/dlrun/invitation";

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string with_size(std::string_view text) { return bytes_of<std::uint64_t>(text.size()).append(text); }

class Store {
 public:
  Store(const Endpoint& endpoint, Duration timeout)
      : name_(format_endpoint(endpoint.host, endpoint.port)),
        deadline_(Clock::now() + timeout),
        socket_(connect_to(endpoint.host, endpoint.port, deadline_)) {
    send(Opcode::kValidate, bytes_of(kMagic));
  }

  void send(Opcode opcode, const std::string& fields) const {
    if (!socket_ || !write_all(socket_.get(), bytes_of(opcode) + fields)) throw lost();
  }

  std::string receive(std::uint64_t size) const {
    if (size > kLongestLine) throw lost();
    std::string bytes(size, '\0');
    for (std::size_t have = 0; have < size;) {
      const bool is_ready = wait_until_ready(socket_.get(), POLLIN, deadline_);
      const ssize_t count = is_ready ? ::read(socket_.get(), &bytes[have], size - have) : 0;
      if (count <= 0) throw lost();
      have += count;
    }
    return bytes;
  }

  std::uint64_t receive_number() const {
    std::uint64_t number = 0;
    std::memcpy(&number, receive(sizeof number).data(), sizeof number);
    return number;
  }

 private:
  Error lost() const {
    return failure("{} got no answer from torchrun's store at {}; start dlrun in place of torchrun, or {}",
                   local_host_name(), name_, kGiveEndpoint);
  }

  std::string name_;
  Clock::time_point deadline_;
  FileDescriptor socket_;
};

}  // namespace

void use_torch_store(Rendezvous& rendezvous, const Endpoint& store) {
  rendezvous.broadcast = [store](const std::optional<std::string>& line, Duration timeout) {
    const Store client(store, timeout);
    if (line) client.send(Opcode::kSet, with_size(kKey) + with_size(*line));
    client.send(Opcode::kWait, bytes_of<std::uint64_t>(1) + with_size(kKey));
    client.receive(1);
    client.send(Opcode::kGet, with_size(kKey));
    return client.receive(client.receive_number());
  };
  if (rendezvous.role != Rendezvous::Role::kCoordinator) return;
  // torchrun keeps its store when it restarts us.
  rendezvous.leave = [store] {
    try {
      const Store client(store, 1s);
      client.send(Opcode::kDelete, with_size(kKey));
      client.receive_number();
    } catch (const Error&) {
      return;  // The store has gone, and the line with it.
    }
  };
}

}  // namespace dlrun::clusters
