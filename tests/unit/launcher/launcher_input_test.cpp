// What reaches dlrun from outside: its command line, and bytes from the network.
#include "checks.hpp"
#include "cli/command_line.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/agent_bootstrap.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/messages.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

Launch parse(const std::vector<std::string>& words, const Environment& environment = {}) {
  return std::get<Launch>(parse_command_line(words, environment, "/nonexistent"));
}

TEST(CommandLine, TakesTorchrunsSpellingsAndLeavesTheScriptsAlone) {
  const Launch launch =
      parse({"--nproc", "2", "--rdzv_id", "--a_b", "-r=1", "-t3", "--master_port=99", "a_b.py", "--nnodes=x", "--a_b"});
  EXPECT_EQ(launch.query.nproc_per_node, "2");
  EXPECT_EQ(launch.query.rdzv_id, "--a_b");
  EXPECT_EQ(launch.output.redirects.for_all, 1);
  EXPECT_EQ(launch.options().master_port, 99);
  EXPECT_THAT(launch.program.words, ElementsAre("a_b.py", "--nnodes=x", "--a_b"));
}

TEST(CommandLine, FlagsBeatOurVariablesWhichBeatTorchruns) {
  const Environment environment{{"PET_SHUTDOWN_TIMEOUT", "1"},
                                {"PET_NNODES", "4"},
                                {"PET_MASTER_PORT", "1"},
                                {"DLRUN_MASTER_PORT", "2"},
                                {"PET_MODULE", "0"}};
  const Launch launch = parse({"--nnodes=3", "a.py"}, environment);
  EXPECT_EQ(launch.query.nnodes.value().max, 3);
  EXPECT_EQ(launch.options().master_port, 2);
  EXPECT_EQ(launch.options().grace, 1s);
  EXPECT_EQ(launch.program.kind, Program::Kind::kGuess);
}

TEST(CommandLine, BadInputIsNamed) {
  const std::map<std::vector<std::string>, std::string> cases{
      {{"--nnodes=0", "a"}, "'0' is not valid for --nnodes"},
      {{"--tee=4", "a"}, "3 (both)"},
      {{"--grace=1h30", "a"}, "ms, s, m or h"},
      {{"--label=1", "a"}, "--label takes no value"},
      {{"--nnodes"}, "needs a value"},
      {{"-x", "a"}, "'-x' is not a flag"},
      {{"-m", "--no-python", "a"}, "only one of"},
      {{"--topology=a.xml", "a"}, "--dry-run"},
      {{"--signals-to-handle=SIGKILL", "a"}, "SIGTERM, SIGINT"}};
  for (const auto& row : cases)
    EXPECT_THAT(error_of([&] { parse(row.first); }), AllOf(StartsWith("exit 2"), HasSubstr(row.second)));
  EXPECT_THAT(error_of([] { parse({"a"}, {{"PET_NODE_RANK", "x"}}); }), HasSubstr("PET_NODE_RANK"));
}

TEST(Durations, HaveUnits) {
  EXPECT_EQ(parse_duration("1.5m"), 90s);
  EXPECT_EQ(parse_duration("250ms"), 250ms);
  for (const char* text :
       {"", "-1", "nan", "inf", "1e3", "s", "1h30", "5m1h", "1:2:3:4", "1:", "1-", "5 parsecs", "1m1m"})
    EXPECT_FALSE(parse_duration(text)) << text;
  const std::map<std::string, int> seconds{{"5 s", 5},         {"10min", 600}, {"1h30m", 5400},  {"1H 30 Min", 5400},
                                           {"00:10:00", 600},  {"10:30", 630}, {"1-12", 129600}, {"1-0:30", 88200},
                                           {"2 days", 172800}, {" 90\r", 90},  {"1.5h", 5400}};
  for (const auto& [text, count] : seconds) EXPECT_EQ(parse_duration(text), std::chrono::seconds(count)) << text;
}

TEST(Endpoints, AreReadInEveryForm) {
  const std::map<std::string, std::string> cases{{"oak", "oak:9"},
                                                 {"oak:1", "oak:1"},
                                                 {"[::1]:2", "[::1]:2"},
                                                 {"[::1]", "[::1]:9"},
                                                 {"2001:db8::10", "[2001:db8::10]:9"}};
  for (const auto& [text, expected] : cases) {
    const Endpoint endpoint = parse_endpoint(text, 9);
    EXPECT_EQ(format_endpoint(endpoint.host, endpoint.port), expected);
  }
  EXPECT_THAT(error_of([] { parse_endpoint("[fe80::1]:29400", 9); }), HasSubstr("[fe80::1%eth0]:29400"));
  for (const char* text : {"oak:", ":1", "oak:70000", "http://oak:1"}) {
    EXPECT_THAT(error_of([&] { parse_endpoint(text, 9); }), HasSubstr("HOST:PORT")) << text;
  }
}

std::string refusal_of(const std::string& bytes) {
  std::string_view rest = bytes;
  return error_of([&] { decode_message(rest, 1 << 20); });
}

TEST(Wire, AMessageIsTakenOnlyWhenWhole) {
  const std::string frame = encode_message({7, Output{1, 3, "\xff\0x"s}});
  for (std::size_t size = 0; size < frame.size(); ++size) {
    std::string_view part = std::string_view(frame).substr(0, size);
    ASSERT_FALSE(decode_message(part, 100));
  }
  std::string_view whole = frame;
  const Message message = decode_message(whole, 100).value();
  EXPECT_EQ(message.attempt, 7);
  EXPECT_EQ(std::get<Output>(message.body).bytes, "\xff\0x"s);
  EXPECT_THAT(whole, IsEmpty());
}

TEST(Wire, OtherBytesAreRefusedAtOnce) {
  EXPECT_THAT(refusal_of("H"), HasSubstr("does not speak"));
  const std::string future = "dlrun\n\x63\n\0\0\0\0"s;
  std::string_view rest = future;
  EXPECT_THAT(find_release_conflict(std::get<Greeting>(decode_message(rest, 100).value().body).release).value(),
              HasSubstr("version 99"));
  EXPECT_THAT(refusal_of("dlrun\n\2\n\x7f\0\0\0"s), HasSubstr("over the limit"));
  EXPECT_THAT(refusal_of("dlrun\n\2\n\0\x08\0\0"s + std::string(1 << 19, '\x91')), HasSubstr("malformed"));
  EXPECT_THAT(error_of([] { decode_bootstrap("hello"); }), HasSubstr("briefing"));
}

TEST(Secret, AProofFitsOneSideOfOneConnection) {
  const std::string proof = make_proof("secret", Prover::kAgent, "nonces");
  EXPECT_TRUE(is_proof(proof, "secret", Prover::kAgent, "nonces"));
  EXPECT_FALSE(is_proof(proof, "secret", Prover::kCoordinator, "nonces"));
  EXPECT_FALSE(is_proof(proof, "secret", Prover::kAgent, "others"));
  EXPECT_FALSE(is_proof("", "secret", Prover::kAgent, "nonces"));
}

}  // namespace
}  // namespace dlrun
