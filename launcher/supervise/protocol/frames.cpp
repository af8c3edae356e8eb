// Turns messages and briefings into bytes and back.
#include "supervise/protocol/frames.hpp"

#include <arpa/inet.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "dlrun/base/error.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Greeting, nonce)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Proof, mac)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, job_id, framework, min_agents, max_agents, index, one_rank, rank_count, host,
                                   address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prepare, node_rank_count, ports_to_find, port_to_check)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ready, ports)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Start, run_id, run_name, hosts, rank_counts, master_address, master_port, neighbour,
                                   node, first_rank, first_local_rank, rank_count, earlier_starts, in_blocks, addresses,
                                   ports)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Check, master_address, master_port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Checked, problem, master_is_unreachable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Joined, connections)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Activity, any, silent_ms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStack, rank, host, stopped, stack)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stacks, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Idle, lost_output)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankExit, rank, wait_status, after_stop, out_of_memory, gpu, last_errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fault, exit_code, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stop, signal, requested)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Relay, signal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Notice, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Output, fd, rank, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finish, exit_code, report, refused)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CoordinatorContact, addresses, port, secret)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeRange, min, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, user, ranks, cpu_slots)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AgentBootstrap, contact, job_id, nodes, index, host, arguments, directory,
                                   environment, relay_output)

namespace {

constexpr std::string_view kMagic = "dlrun\n";
constexpr std::size_t kHeaderSize = kMagic.size() + 2 + sizeof(std::uint32_t);

// The parser recurses, so a peer could overflow our stack with nested arrays. We send no fraction either, and
// reading a huge one as an integer would be undefined.
class ShallowParser : public nlohmann::detail::json_sax_acceptor<Json> {
 public:
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the library calls them through a template.
  bool start_array(std::size_t /*size*/) { return ++depth_ < kMaxDepth; }
  bool start_object(std::size_t /*size*/) { return ++depth_ < kMaxDepth; }
  static bool number_float(double /*value*/, const std::string& /*text*/) { return false; }
  bool end_array() { return depth_-- > 0; }
  bool end_object() { return depth_-- > 0; }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  static constexpr int kMaxDepth = 8;
  int depth_ = 0;
};

std::string pack(const Json& json) {
  std::string bytes;
  Json::to_msgpack(json, bytes);
  return bytes;
}

template <typename Read>
auto unpack(std::string_view bytes, Read read) {
  try {
    ShallowParser check;
    if (Json::sax_parse(bytes, &check, Json::input_format_t::msgpack)) return read(Json::from_msgpack(bytes));
  } catch (const Json::exception& error) {
    throw failure("sent a malformed record ({})", error.what());
  }
  throw failure("sent a malformed record");
}

template <std::size_t kIndex = 0>
Body read_body(std::size_t type, const Json& json) {
  if constexpr (kIndex == std::variant_size_v<Body>) {
    throw failure("sent a message of unknown type {}", type);
  } else {
    using Type = std::variant_alternative_t<kIndex, Body>;
    if (type != kIndex) return read_body<kIndex + 1>(type, json);
    if constexpr (std::is_empty_v<Type>) {
      return Type{};
    } else {
      return json.get<Type>();
    }
  }
}

}  // namespace

std::string encode_message(const Message& message) {
  Json body;
  std::visit(
      [&](const auto& value) {
        if constexpr (!std::is_empty_v<std::decay_t<decltype(value)>>) body = value;
      },
      message.body);
  const std::string payload = pack(Json::array({message.attempt, message.body.index(), std::move(body)}));
  const std::uint32_t size = htonl(payload.size());
  return std::string(kMagic)
      .append({kProtocolVersion, '\n'})
      .append(reinterpret_cast<const char*>(&size), sizeof size)
      .append(payload);
}

std::optional<Message> decode_message(std::string_view& bytes, std::size_t limit) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) throw failure("does not speak dlrun's protocol");
  if (bytes.size() < kHeaderSize) return std::nullopt;
  if (const int version = static_cast<unsigned char>(bytes[kMagic.size()]); version != kProtocolVersion) {
    throw failure("speaks version {} of dlrun's protocol, not {}; install the same release on all nodes", version,
                  kProtocolVersion);
  }
  std::uint32_t size = 0;
  std::memcpy(&size, bytes.data() + kHeaderSize - sizeof size, sizeof size);
  size = ntohl(size);
  if (size > limit) throw failure("sent a message of {} bytes, over the limit of {}", size, limit);
  if (bytes.size() - kHeaderSize < size) return std::nullopt;
  const std::string_view payload = bytes.substr(kHeaderSize, size);
  bytes.remove_prefix(kHeaderSize + size);
  return unpack(payload, [](const Json& json) {
    const auto attempt = json.at(0).get<int>();
    return Message{attempt, read_body(json.at(1).get<std::size_t>(), json.at(2))};
  });
}

std::string pack_bootstrap(const AgentBootstrap& bootstrap) { return pack(Json::array({kProtocolVersion, bootstrap})); }

AgentBootstrap unpack_bootstrap(std::string_view bytes) {
  return unpack(bytes, [](const Json& json) {
    if (json.at(0) != kProtocolVersion) throw failure("is another release of dlrun; install the same on all nodes");
    return json.at(1).get<AgentBootstrap>();
  });
}

}  // namespace dlrun
