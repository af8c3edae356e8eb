// Targets for what comes over a connection.
#include <poll.h>
#include <sodium/utils.h>
#include <sys/socket.h>

#include <array>
#include <functional>
#include <thread>

#include "clusters/broadcast.hpp"
#include "dlrun/base/text.hpp"
#include "fuzz.hpp"
#include "supervise/etcd/client.hpp"
#include "supervise/etcd/job_keys.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/messages.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun::fuzz {
namespace {

using namespace std::chrono_literals;

// Gives one connection on loopback the whole answer, whatever it asks.
class Server {
 public:
  explicit Server(std::string_view answer)
      : thread_([answer] {
          wait_until_ready(listener(), POLLIN, Clock::time_point::max());
          const FileDescriptor caller(::accept(listener(), nullptr, nullptr));
          write_all(caller.get(), answer);
          ::shutdown(caller.get(), SHUT_WR);
          read_to_end(caller.get(), 1 << 24);
        }) {}

  static Endpoint endpoint() { return {"127.0.0.1", port_of(listener())}; }
  static std::string address() { return format_endpoint(endpoint().host, endpoint().port); }

 private:
  static int listener() {
    static const FileDescriptor socket = listen_on(0, IpAddress::parse("127.0.0.1"));
    expect(static_cast<bool>(socket), "loopback is up");
    return socket.get();
  }

  std::jthread thread_;
};

void frames(std::string_view input) {
  while (const auto message = decode_message(input, kMaxMessageSize)) {
    const std::string bytes = encode_message(*message);
    std::string_view rest = bytes;
    expect(encode_message(decode_message(rest, kMaxMessageSize).value()) == bytes, "messages are read as written");
  }
  if (!input.empty()) throw failure("sent half a message");
}

// The payload alone, since a mutation would seldom keep a frame's size right.
void message(std::string_view input) {
  std::string frame = encode_message({}).substr(0, 8);
  for (const int shift : {24, 16, 8, 0}) frame += static_cast<char>(input.size() >> shift);
  frames(frame.append(input));
}

void bootstrap(std::string_view input) {
  const std::string line = encode_bootstrap(decode_bootstrap(to_hex(input)));
  expect(encode_bootstrap(decode_bootstrap(line)) == line, "briefings are read as written");
}

void contact(std::string_view input) {
  const CoordinatorContact read = decode_contact(to_hex(input));
  expect(!read.addresses.empty(), "an invitation has an address");
  for (const auto& address : read.addresses) expect_printable(address);
}

void pmi(std::string_view input) {
  const Server server(input);
  const clusters::Pmi client({{"PMI_PORT", Server::address()}, {"PMI_ID", "0"}});
  expect(client.count_hosts() >= 1, "a job has a host");
  client.broadcast(std::nullopt, 1min);
}

void torch_store(std::string_view input) {
  const Server server(input);
  Rendezvous rendezvous;
  clusters::use_torch_store(rendezvous, Server::endpoint());
  rendezvous.broadcast(std::nullopt, 1min);
}

// Gives every connection the same answer, since a client of etcd may log in first, or try the other protocol.
void ask_etcd(std::string_view answer, const EtcdSettings& settings, const std::function<void(const Etcd&)>& question) {
  static const FileDescriptor listener = listen_on(0, IpAddress::parse("127.0.0.1"));
  const Endpoint endpoint{"127.0.0.1", port_of(listener.get())};
  Pipe done = make_pipe();
  const std::jthread server([&] {
    std::array<pollfd, 2> events{{{listener.get(), POLLIN, 0}, {done.read_end.get(), POLLIN, 0}}};
    while (::poll(events.data(), events.size(), -1) > 0 && events[0].revents != 0) {
      const FileDescriptor caller(::accept(listener.get(), nullptr, nullptr));
      ::send(caller.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
      ::shutdown(caller.get(), SHUT_WR);
      read_to_end(caller.get(), 1 << 24);
    }
  });
  const FileDescriptor ends_the_server = std::move(done.write_end);
  EtcdGateway gateway({{endpoint}}, settings, "/dlrun");
  try {
    question(EtcdClient(gateway));
  } catch (const Error& error) {
    expect_printable(error.what());
    throw;
  }
}

void etcd_answer(std::string_view input) {
  ask_etcd(input, {}, [](const Etcd& etcd) {
    etcd.read({"a", "b"});
    expect(etcd.renew(1).count() >= 0 && etcd.time_left(1).count() >= 0, "no lease has a negative time left");
    etcd.write_if({}, {{"a", "b"}});
  });
  ask_etcd(input, {.user = "ada", .password = "word"}, [](const Etcd& etcd) { etcd.grant(5s); });
}

// The values of the job's two keys, a line each, inside a sound answer.
void etcd_record(std::string_view input) {
  constexpr int kBase64 = sodium_base64_VARIANT_ORIGINAL;
  std::vector<std::string> responses;
  for (const auto value : split(input, '\n')) {
    std::string text(sodium_base64_encoded_len(value.size(), kBase64), '\0');
    sodium_bin2base64(text.data(), text.size(), reinterpret_cast<const unsigned char*>(value.data()), value.size(),
                      kBase64);
    text.pop_back();
    responses.push_back(R"({"response_range":{"kvs":[{"mod_revision":"1","value":")" + text + R"("}]}})");
  }
  const std::string answer = "HTTP/1.0 200 OK\r\n\r\n{\"header\":{},\"responses\":[" + join(responses, ",") + "]}";
  ask_etcd(answer, {}, [](const Etcd& etcd) { JobKeys({}, etcd).read(); });
}

}  // namespace

Targets peer_targets() {
  return {{"frames", frames},
          {"message", message},
          {"agent_bootstrap", bootstrap},
          {"coordinator_contact", contact},
          {"pmi", pmi},
          {"torch_store", torch_store},
          {"etcd_answer", etcd_answer},
          {"etcd_record", etcd_record}};
}

}  // namespace dlrun::fuzz
