#include "supervise/protocol/frames.hpp"

#include <arpa/inet.h>

#include <cstring>

#include "dlrun/base/record.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/probe/records.hpp"

namespace dlrun {

// The names of types and fields are the protocol. Add to them freely, but never change or reuse one.
template <typename Type>
constexpr std::string_view kMessageName = "unknown";

#define DLRUN_EMPTY_MESSAGE(name, Type) \
  template <>                           \
  constexpr std::string_view kMessageName<Type> = name;
#define DLRUN_MESSAGE(name, Type, ...) DLRUN_EMPTY_MESSAGE(name, Type) DLRUN_RECORD(Type, __VA_ARGS__)

DLRUN_RECORD(Endpoint, host, port)
DLRUN_MESSAGE("greeting", Greeting, nonce, release)
DLRUN_MESSAGE("proof", Proof, mac)
DLRUN_MESSAGE("hello", Hello, job_id, framework, min_agents, max_agents, index, one_rank, rank_count, host, address,
              witness_port, token, is_resuming, may_move, order, role, switches, slurm_step, slurm_job)
DLRUN_MESSAGE("welcome", Welcome, port, node_timeout_ms, given_up_attempt)
DLRUN_EMPTY_MESSAGE("ack", Ack)
DLRUN_MESSAGE("silence_rule", SilenceRule, serial, may_be_replaced, witnesses, agent)
DLRUN_MESSAGE("ask_witness", AskWitness, question, agent)
DLRUN_MESSAGE("testimony", Testimony, question, agent, was_heard)
DLRUN_EMPTY_MESSAGE("abandoned", Abandoned)
DLRUN_MESSAGE("prepare", Prepare, node_rank_count, ports_to_find, port_to_check)
DLRUN_MESSAGE("ready", Ready, ports)
DLRUN_MESSAGE("check", Check, master_address, master_port)
DLRUN_MESSAGE("checked", Checked, problem, master_is_unreachable)
DLRUN_MESSAGE("start", Start, run_id, run_name, hosts, rank_counts, master_address, master_port, neighbour, node,
              first_rank, first_local_rank, rank_count, earlier_starts, in_blocks, addresses, ports, other_roles_before,
              other_roles, token)
DLRUN_MESSAGE("joined", Joined, connections)
DLRUN_EMPTY_MESSAGE("ask_activity", AskActivity)
DLRUN_MESSAGE("activity", Activity, any, silent_ms, ran_ms)
DLRUN_MESSAGE("ask_evidence", AskEvidence, question, sample_ms)
DLRUN_MESSAGE("evidence", Evidence, question, node)
DLRUN_MESSAGE("rank_exit", RankExit, rank, wait_status, after_stop, out_of_memory, gpu, last_errors, last_words)
DLRUN_MESSAGE("idle", Idle, lost_output)
DLRUN_MESSAGE("fault", Fault, exit_code, text)
DLRUN_MESSAGE("stop", Stop, signal, requested, is_slurms)
DLRUN_MESSAGE("relay", Relay, signal)
DLRUN_MESSAGE("notice", Notice, text)
DLRUN_MESSAGE("output", Output, fd, rank, bytes)
DLRUN_EMPTY_MESSAGE("output_written", OutputWritten)
DLRUN_MESSAGE("ask_input", AskInput, rank)
DLRUN_MESSAGE("input", Input, rank, line)
DLRUN_MESSAGE("finish", Finish, exit_code, report, refused)

namespace {

constexpr std::string_view kMagic = "dlrun\n";
constexpr char kFrameFormat = 2;
constexpr std::size_t kHeaderSize = kMagic.size() + 2 + sizeof(std::uint32_t);

template <std::size_t kIndex = 0>
Body read_body(std::string_view name, const Json& body) {
  using Type = std::variant_alternative_t<kIndex, Body>;
  if constexpr (!std::is_same_v<Type, UnknownMessage>) {  // That one is the last.
    if (name != kMessageName<Type>) return read_body<kIndex + 1>(name, body);
  }
  if constexpr (std::is_empty_v<Type>) {
    return Type{};
  } else {
    return body.is<std::nullptr_t>() ? Type{} : from_json<Type>(body);  // It may have had no fields when it was sent.
  }
}

}  // namespace

std::string encode_message(const Message& message) {
  Json envelope = Json::Object();
  const auto fill = [&]<typename Type>(const Type& body) {
    envelope.set("type", std::string(kMessageName<Type>));
    envelope.set("attempt", message.attempt);
    if (message.received != 0) envelope.set("received", message.received);
    if constexpr (!std::is_empty_v<Type>) envelope.set("body", to_json(body));
  };
  std::visit(fill, message.body);
  const std::string payload = envelope.pack();
  const std::uint32_t size = htonl(payload.size());
  return std::string(kMagic)
      .append({kFrameFormat, '\n'})
      .append(reinterpret_cast<const char*>(&size), sizeof size)
      .append(payload);
}

std::optional<Message> decode_message(std::string_view& bytes, std::size_t limit) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) throw failure("does not speak dlrun's protocol");
  if (bytes.size() < kHeaderSize) return std::nullopt;
  if (const int format = static_cast<unsigned char>(bytes[kMagic.size()]); format != kFrameFormat) {
    bytes.remove_prefix(bytes.size());
    return Message{.body = Greeting{.release = format == 1 ? std::string(kFirstRelease)
                                                           : fmt::format("dlrun with frames of version {}", format)}};
  }
  std::uint32_t size = 0;
  std::memcpy(&size, bytes.data() + kHeaderSize - sizeof size, sizeof size);
  size = ntohl(size);
  if (size > limit) throw failure("sent a message of {} bytes, over the limit of {}", size, limit);
  if (bytes.size() - kHeaderSize < size) return std::nullopt;

  const std::string_view payload = bytes.substr(kHeaderSize, size);
  bytes.remove_prefix(kHeaderSize + size);
  try {
    const Json envelope = Json::unpack(payload);
    Message message{from_json<int>(envelope["attempt"]),
                    read_body(envelope["type"].as<std::string>(), envelope["body"])};
    read_field(envelope["received"], message.received);
    return message;
  } catch (const Error&) {
    throw failure("sent a malformed record");
  }
}

}  // namespace dlrun
