#include "supervise/agent/link_sockets.hpp"

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/text.hpp"
#include "io/port_finder.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

LinkSockets::LinkSockets(EventLoop& loop, CoordinatorPlace coordinator, Hello hello, Duration join_timeout,
                         std::optional<PortRange> witness_ports, Handlers handlers)
    : loop_(loop),
      handlers_(std::move(handlers)),
      timer_(loop),
      link_(completed(std::move(hello), witness_ports), join_timeout, *this) {
  if (auto* socket = std::get_if<FileDescriptor>(&coordinator)) {
    adopt(std::make_shared<Connection>(loop_, std::move(*socket)));
  } else {
    contact_ = std::get<CoordinatorContact>(coordinator);
    dial(join_timeout);
  }
}

// An agent that finds no port is no witness and has none, so it kills its ranks soon after its link breaks.
Hello LinkSockets::completed(Hello hello, std::optional<PortRange> witness_ports) {
  hello.token = random_hex(16);
  if (FileDescriptor socket = witness_ports ? find_datagram_socket(*witness_ports) : FileDescriptor()) {
    hello.witness_port = port_of(socket.get());
    pings_.emplace(loop_, std::move(socket));
    pings_->when_readable([this] { read_pings(); });
  }
  return hello;
}

void LinkSockets::tell(const Callback& event) {
  event();
  if (const auto deadline = link_.deadline()) {
    timer_.at(*deadline, [this] { tell([this] { link_.on_deadline(); }); });
  } else {
    timer_.cancel();
  }
}

void LinkSockets::dial(Duration timeout) {
  DialerSocket::Handlers handlers{.connected = [this](auto connection) { adopt(std::move(connection)); },
                                  .waiting = handlers_.waiting,
                                  .failed = [](const Error& error) { throw error; },
                                  .refused = [this] { tell([this] { link_.on_dial_refused(); }); }};
  if (link_.has_joined()) {
    handlers.waiting = [](const std::string& /*the coordinator says that we are silent*/) {};
    handlers.failed = [this](const Error& /*error*/) { tell([this] { link_.on_dial_failed(); }); };
  }
  dialer_.emplace(loop_, contact_, timeout, std::move(handlers));
}

void LinkSockets::dial_again(int port, Duration timeout) {
  if (port != 0) contact_.port = port;
  dial(timeout);
}

void LinkSockets::adopt(std::shared_ptr<Connection> connection) {
  connection_ = std::move(connection);
  // The name server may be behind the same broken link.
  if (!connection_->peer_address().empty()) contact_.addresses = {connection_->peer_address()};
  connection_->receive({[this](const Message& message) { tell([&] { link_.on_message(message); }); },
                        [this](LinkEnd end, const std::string& reason) {
                          connection_.reset();
                          if (contact_.addresses.empty()) {
                            lose_coordinator(reason);  // A socket pair cannot be dialled again.
                          } else {
                            tell([&] { link_.on_closed(end, reason); });
                          }
                        }});
  has_connected_ = true;
  handlers_.connected();
  tell([this] { link_.on_connected(); });
}

// A ping is four numbers and, if the job has a secret, a proof of them: a forged answer could make two worlds.
std::string LinkSockets::sign(const Ping& ping) const {
  const std::string numbers = fmt::format("{} {} {} {:d} ", ping.agent, ping.witness, ping.sent_ms, ping.is_answer);
  return numbers + to_hex(make_proof(contact_.secret, Prover::kWitness, numbers));
}

void LinkSockets::ping(const Endpoint& witness, const Ping& ping) {
  const auto address = IpAddress::parse(witness.host);
  if (pings_ && address) send_datagram(pings_->fd(), {*address, witness.port, sign(ping)});
}

void LinkSockets::read_pings() {
  pings_->when_readable([this] { read_pings(); });
  auto datagram = receive_datagram(pings_->fd());
  const auto words = datagram ? split_words(datagram->text) : std::vector<std::string_view>();
  if (words.size() < 4) return;
  Ping ping{parse_number(words[0]).value_or(0), parse_number(words[1]).value_or(0),
            std::clamp(std::strtoll(words[2].data(), nullptr, 10), 0LL, 1LL << 42), words[3] == "1"};
  if (!equals_in_constant_time(datagram->text, sign(ping))) return;
  tell([&] { link_.on_ping(ping); });
  if (std::exchange(ping.is_answer, true)) return;
  datagram->text = sign(ping);
  send_datagram(pings_->fd(), *datagram);
}

}  // namespace dlrun
