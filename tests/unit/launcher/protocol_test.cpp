// What one release sends, another must read. golden/protocol-2.txt has the bytes of version 2 in hexadecimal. Add a
// line to it for a new message, but never change one.
#include <arpa/inet.h>

#include "checks.hpp"
#include "dlrun/base/json.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "made_up_ranks.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

using namespace std::string_literals;

constexpr std::size_t kHeaderSize = 12;

std::string golden(std::string_view name) {
  const std::string file = read_file(SOURCE_DIR "/tests/unit/golden/protocol-2.txt").value();
  for (const auto line : split(file, '\n')) {
    const auto words = split_words(line);
    if (words.size() == 2 && words[0] == name) return from_hex(words[1]);
  }
  throw failure("there is no golden {}", name);
}

Message decode_whole(const std::string& frame) {
  std::string_view rest = frame;
  return decode_message(rest, kMaxMessageSize).value();
}

std::string frame_of(std::string_view json) {
  const std::string payload = Json::parse(json).pack();
  const std::uint32_t size = htonl(payload.size());
  return "dlrun\n\2\n" + std::string(reinterpret_cast<const char*>(&size), sizeof size) + payload;
}

// Whether an older reader finds in `written` all that it would in `expected`.
bool holds_all_of(const Json& written, const Json& expected) {
  if (expected.is<Json::Object>()) {
    return std::ranges::all_of(expected.as<Json::Object>(),
                               [&](const auto& member) { return holds_all_of(written[member.first], member.second); });
  }
  if (!expected.is<Json::Array>()) return written.dump() == expected.dump();
  std::size_t index = 0;
  return std::ranges::all_of(expected.as<Json::Array>(),
                             [&](const Json& item) { return holds_all_of(written.item(index++), item); });
}

TEST(Protocol, EveryMessageIsReadAndWrittenAsItsGoldenFrame) {
  const std::map<std::string, Body> samples{
      {"greeting", Greeting{.nonce = "n", .release = "dlrun 0.2.0 protocols 2-2"}},
      {"proof", Proof{.mac = "m"}},
      {"hello", Hello{.job_id = "7.0",
                      .framework = "torch",
                      .min_agents = 2,
                      .max_agents = 4,
                      .index = 3,
                      .one_rank = true,
                      .rank_count = 8,
                      .host = "n1",
                      .address = "192.0.2.1",
                      .witness_port = 20001,
                      .token = "t",
                      .is_resuming = true}},
      {"welcome", Welcome{.port = 20002, .node_timeout_ms = 300000, .given_up_attempt = 3}},
      {"ack", Ack{}},
      {"silence_rule",
       SilenceRule{.serial = 2, .may_be_replaced = true, .witnesses = {{"192.0.2.2", 20003}}, .agent = 5}},
      {"ask_witness", AskWitness{.question = 4, .agent = 5}},
      {"testimony", Testimony{.question = 4, .agent = 5, .was_heard = true}},
      {"abandoned", Abandoned{}},
      {"prepare", Prepare{.node_rank_count = 8, .ports_to_find = 1, .port_to_check = 29500}},
      {"ready", Ready{.ports = {20000, 20001}}},
      {"check", Check{.master_address = "n1", .master_port = 20000}},
      {"checked", Checked{.problem = "no route", .master_is_unreachable = true}},
      {"start", Start{.run_id = "7.0",
                      .run_name = "7_0_x",
                      .hosts = "n[1-2]",
                      .rank_counts = "2(x2)",
                      .master_address = "n1",
                      .master_port = 20000,
                      .neighbour = "192.0.2.9",
                      .node = 1,
                      .first_rank = 2,
                      .first_local_rank = 3,
                      .rank_count = 4,
                      .earlier_starts = 5,
                      .in_blocks = false,
                      .addresses = "192.0.2.[1-2]",
                      .ports = {6, 7}}},
      {"joined", Joined{.connections = 3}},
      {"ask_activity", AskActivity{}},
      {"activity", Activity{.any = true, .silent_ms = 70000, .ran_ms = 90000}},
      {"ask_evidence", AskEvidence{.question = -2, .sample_ms = 5000}},
      {"evidence",
       Evidence{.question = 1,
                .node = {.run = "r", .name = "7.0", .world_size = 4, .ranks = {made_up_rank(3, 4, 2, true)}}}},
      {"rank_exit", RankExit{.rank = 3,
                             .wait_status = 256,
                             .after_stop = true,
                             .out_of_memory = false,
                             .gpu = "GPU 1",
                             .last_errors = "Error"}},
      {"idle", Idle{.lost_output = "5 bytes"}},
      {"fault", Fault{.exit_code = 125, .text = "no port"}},
      {"stop", Stop{.signal = 15, .requested = true, .is_slurms = true}},
      {"relay", Relay{.signal = 10}},
      {"notice", Notice{.text = "hello"}},
      {"output", Output{.fd = 2, .rank = 3, .bytes = "line"}},
      {"output_written", OutputWritten{}},
      {"ask_input", AskInput{.rank = 3}},
      {"input", Input{.rank = 3, .line = "c"}},
      {"finish", Finish{.exit_code = 2, .report = {"a", "b"}, .refused = true}},
  };
  ASSERT_EQ(samples.size(), std::variant_size_v<Body> - 1) << "each message but UnknownMessage needs a golden frame";
  for (const auto& [name, body] : samples) {
    const std::string expected = golden(name);
    const std::string written = encode_message({7, body, 9});
    EXPECT_EQ(encode_message(decode_whole(expected)), written) << name;
    EXPECT_EQ(written.substr(0, 8), expected.substr(0, 8)) << name;
    EXPECT_TRUE(holds_all_of(Json::unpack(written.substr(kHeaderSize)), Json::unpack(expected.substr(kHeaderSize))))
        << name;
  }
}

TEST(Protocol, TheBootstrapIsReadAndWrittenAsItsGoldenRecord) {
  const std::string written =
      encode_bootstrap({.contact = {.addresses = {"n1"}, .port = 20000, .secret = "s"},
                        .job_id = "7",
                        .nodes = {.min = 1, .max = 2},
                        .index = 1,
                        .host = {.name = "n2", .user = "ada", .ranks = 4, .cpu_slots = 8},
                        .settings = {{"grace", {.value = "5", .origin = "--grace", .from_site = true}}},
                        .program = {"train.py"},
                        .directory = "/w",
                        .environment = {{"A", "b"}},
                        .relay_output = false});
  EXPECT_EQ(encode_bootstrap(decode_bootstrap(to_hex(golden("bootstrap")))), written);
  EXPECT_TRUE(holds_all_of(Json::unpack(from_hex(written)).item(1), Json::unpack(golden("bootstrap")).item(1)));
}

TEST(Protocol, AStepIsReadAndWrittenAsItsGoldenVariables) {
  const Environment expected{{"SLURM_DL_HOSTS", "n[1-2]"},      {"SLURM_DL_RANK_COUNTS", "2,1"},
                             {"SLURM_DL_MASTER_ADDRESS", "n1"}, {"SLURM_DL_PORTS", "20000-20002"},
                             {"SLURM_DL_RUN_ID", "7.0"},        {"SLURM_DL_ADDRESSES", "192.0.2.[1-2]"},
                             {"SLURM_DL_SCATTERED", "1"},       {"SLURM_DL_OPTION_GPU_VISIBILITY", "own"}};
  const Environment written = slurm::step_to_variables({.settings = {{"gpu-visibility", {"own"}}},
                                                        .nodes = {{"n1", 2, "192.0.2.1"}, {"n2", 1, "192.0.2.2"}},
                                                        .master_address = "n1",
                                                        .ports = {20000, 20001, 20002},
                                                        .run_id = "7.0",
                                                        .in_blocks = false});
  EXPECT_THAT(written, testing::IsSupersetOf(expected));
  EXPECT_EQ(slurm::step_to_variables(slurm::step_from_variables(expected)), written);
}

TEST(Protocol, WhatANewerReleaseAddsIsSkipped) {
  const Message known =
      decode_whole(frame_of(R"({"type": "stop", "attempt": 1, "more": 1, "body": {"why": [0.5, {}], "signal": 15}})"));
  EXPECT_EQ(std::get<Stop>(known.body).signal, 15);
  const Message unknown = decode_whole(frame_of(R"({"type": "pause", "attempt": 1, "body": {"signal": "x"}})"));
  EXPECT_TRUE(std::holds_alternative<UnknownMessage>(unknown.body));
}

TEST(Protocol, WhatAnOlderReleaseLeavesOutKeepsItsDefault) {
  const auto hello =
      std::get<Hello>(decode_whole(frame_of(R"({"type": "hello", "attempt": 0, "body": {"host": "n1"}})")).body);
  EXPECT_EQ(std::tuple(hello.host, hello.index, hello.rank_count), std::tuple("n1", -1, 1));
  EXPECT_EQ(std::get<Hello>(decode_whole(frame_of(R"({"type": "hello", "attempt": 0})")).body).index, -1);
}

TEST(Protocol, AFieldOfTheWrongKindIsMalformed) {
  for (const char* signal : {R"("15")", "1.5", "4294967311", "[15]"}) {
    const std::string frame = frame_of(R"({"type": "stop", "attempt": 0, "body": {"signal": )"s + signal + "}}");
    EXPECT_THAT(error_of([&] { decode_whole(frame); }), HasSubstr("malformed")) << signal;
  }
}

TEST(Releases, WorkTogetherIfTheirProtocolsOverlap) {
  EXPECT_EQ(find_release_conflict(own_release()), std::nullopt);
  EXPECT_EQ(find_release_conflict("dlrun 0.2.0 protocols 2-2\n"), std::nullopt);
  EXPECT_EQ(find_release_conflict("dlrun 9.0.0 protocols 2-9 and more"), std::nullopt);
  EXPECT_EQ(find_release_conflict("dlrun 9.0.0 protocols 8-9"),
            "is 'dlrun 9.0.0', which cannot work with " + own_release_name());
  for (const char* other : {"dlrun 0.1.0", "dlrun 0.1.0 protocols 1-1", "", "dlrun 1 protocols 2"}) {
    EXPECT_NE(find_release_conflict(other), std::nullopt) << other;
  }
}

TEST(Releases, TheFirstOneIsRefusedByName) {
  const std::string greeting = "dlrun\n\1\n\0\0\0\x0c\x93\0\0\x81\xa5nonce\xa1n"s;
  EXPECT_EQ(std::get<Greeting>(decode_whole(greeting).body).release, "dlrun 0.1.0");
  EXPECT_THAT(error_of([] { decode_bootstrap("920180"); }), HasSubstr("is 'dlrun 0.1.0', which cannot work with"));
}

}  // namespace
}  // namespace dlrun
