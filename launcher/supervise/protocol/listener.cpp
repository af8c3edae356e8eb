#include "supervise/protocol/listener.hpp"

#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/release.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

// Callers must not take the descriptors that logs and starters need. The kernel gives out the lowest free one.
bool leaves_too_few(const FileDescriptor& socket) {
  constexpr rlim_t kReserve = 16;
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(socket.get()) + kReserve >= limit.rlim_cur;
}

std::string name_peer(const Connection& connection) {
  return connection.peer_address().empty() ? "a node on the same host" : "the node at " + connection.peer_address();
}

std::string secret_mismatch(bool we_have_one, bool peer_has_one, const std::string& peer) {
  const std::string own = local_host_name();
  const std::string fault = we_have_one && peer_has_one
                                ? fmt::format("{} and the coordinator on {} have different secrets", peer, own)
                                : fmt::format("{} has {} secret, but the coordinator on {} has {}", peer,
                                              peer_has_one ? "a" : "no", own, we_have_one ? "one" : "none");
  return fmt::format("{}; give all nodes of a job the same {}, and each job its own port", fault, kSecretVariable);
}

}  // namespace

Listener::Listener(EventLoop& loop, FileDescriptor socket, std::string secret, Handlers handlers)
    : loop_(loop),
      socket_(loop, std::move(socket)),
      pause_(loop),
      secret_(std::move(secret)),
      handlers_(std::move(handlers)) {
  socket_.when_readable([this] { accept(); });
}

void Listener::accept() {
  FileDescriptor socket(::accept4(socket_.fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && (errno == EMFILE || errno == ENFILE)) {
    if (callers_.empty())
      handlers_.refused("the coordinator has no file descriptor for another node; raise ulimit -Hn");
    if (!callers_.empty())
      callers_.erase(callers_.begin());  // A real agent proves itself quickly, so drop the oldest caller.
    pause_.after(10ms, [this] { accept(); });
    return;
  }
  socket_.when_readable([this] { accept(); });
  if (!socket) return;
  if (leaves_too_few(socket) && !callers_.empty()) callers_.erase(callers_.begin());

  const std::uint64_t id = next_id_++;
  Caller& caller = callers_[id];
  caller.connection = std::make_shared<Connection>(loop_, std::move(socket));
  // Speaking first lets a peer of another version see which one we are.
  caller.nonces = random_hex(16);
  caller.connection->send({.body = Greeting{caller.nonces, own_release()}});
  caller.connection->receive({[this, id](const Message& message) { hear(id, message); },
                              [this, id](LinkEnd /*end*/, const std::string& /*reason*/) { callers_.erase(id); }},
                             kMaxHandshakeSize);
  caller.timeout = std::make_unique<Timer>(loop_);
  caller.timeout->after(kHandshakeTimeout, [this, id] { callers_.erase(id); });
}

void Listener::hear(std::uint64_t id, const Message& message) {
  if (std::holds_alternative<UnknownMessage>(message.body)) return;
  Caller& caller = callers_.at(id);
  if (const auto* greeting = std::get_if<Greeting>(&message.body); greeting && !std::exchange(caller.greeted, true)) {
    caller.nonces += greeting->nonce;
    if (const auto conflict = find_release_conflict(greeting->release)) {
      const std::string peer = name_peer(*caller.connection);
      callers_.erase(id);  // The peer has our Greeting, and reports the conflict too.
      handlers_.refused(fmt::format("{} {}; install the same release on all nodes", peer, *conflict));
    }
    return;
  }
  const Caller done = std::move(callers_.extract(id).mapped());
  const auto* proof = std::get_if<Proof>(&message.body);
  if (proof == nullptr || !done.greeted) return;
  // The agent proves itself first, so a stranger gets nothing from us to guess the secret by.
  if (is_proof(proof->mac, secret_, Prover::kAgent, done.nonces)) {
    done.connection->send({.body = Proof{make_proof(secret_, Prover::kCoordinator, done.nonces)}});
    handlers_.admitted(done.connection);
    return;
  }
  const std::string text = secret_mismatch(!secret_.empty(), !proof->mac.empty(), name_peer(*done.connection));
  done.connection->send({.body = Finish{kExitUsage, {text}}});
  handlers_.refused(text);
}

}  // namespace dlrun
