#include "dlrun/job/options.hpp"

#include "checks.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"

namespace dlrun {
namespace {

Options parse(const std::string& name, const std::string& value) {
  return parse_settings({{name, {value, "--dl-" + name}}}, "--dl-");
}

TEST(Options, TheFirstLayerThatHasAnOptionWins) {
  const Settings typed{{"iface", {"ib0", "--dl-iface"}}};
  const Settings variables =
      settings_from_variables({{"DLRUN_IFACE", "ib1"}, {"DLRUN_MASTER_PORT", "1234"}, {"DLRUN_PORT_RANGE", ""}});
  const Settings site = settings_from_site({"iface=ib2", "port-range=2000-2999"}, "plugstack.conf");
  const Options options = parse_settings(merge_settings({typed, variables, site}), "--dl-");
  EXPECT_EQ(options.iface, "ib0");
  EXPECT_EQ(options.master_port, 1234);
  EXPECT_EQ(options.port_range.first, 2000);
}

TEST(Options, ABadValueIsNamedWithItsOriginAndTheValidOnes) {
  const std::vector<std::array<std::string, 3>> cases{
      {"master-port", "70000", "1 to 65535"},  {"master-port", "0", "1 to 65535"},
      {"master-port", "12ab", "1 to 65535"},   {"port-range", "3000-2000", "FIRST-LAST"},
      {"port-range", "80-90", "1024"},         {"iface", "10.0.0.0/33", "subnet"},
      {"iface", "eth0,eth1", "one interface"}, {"iface", "192.0.2.1", "subnet"},
      {"master-addr", "a b", "host name"},     {"master-addr", "n1:29500", "host name"},
      {"master-addr", "", "host name"}};
  for (const auto& row : cases) {
    EXPECT_THAT(error_of([&] { parse(row[0], row[1]); }),
                AllOf(StartsWith("exit 2"), HasSubstr(quote(row[1])), HasSubstr("--dl-" + row[0]), HasSubstr(row[2])));
  }
}

TEST(Options, ASiteCannotNameAFrameworkOrMistypeASetting) {
  for (const char* word : {"framework=torch", "portrange=1-2", "iface"}) {
    EXPECT_THAT(error_of([&] { settings_from_site({word}, "plugstack.conf"); }),
                AllOf(HasSubstr(word), HasSubstr("plugstack.conf"), HasSubstr("port-range, iface")));
  }
}

TEST(Options, AnUnknownFrameworkListsTheKnownOnes) {
  EXPECT_THAT(error_of([] { find_framework("pytorch", "DLRUN_FRAMEWORK"); }),
              AllOf(StartsWith("exit 2: 'pytorch'"), HasSubstr("DLRUN_FRAMEWORK"), HasSubstr("torch, "),
                    HasSubstr("generic, off")));
}

TEST(Text, QuotingKeepsControlCharactersOffTheTerminal) {
  EXPECT_EQ(quote("a\x1b[2J\n"), "'a\\x1b[2J\\x0a'");
  EXPECT_LT(quote(std::string(100000, 'x')).size(), 300U);
}

}  // namespace
}  // namespace dlrun
