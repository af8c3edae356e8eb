#include "dlrun/job/hostlist.hpp"

#include "checks.hpp"
#include "dlrun/base/text.hpp"

#include <rapidcheck/gtest.h>

namespace dlrun {
namespace {

std::string expanded(std::string_view list) { return join(expand_hosts(list), " "); }

TEST(HostList, ExpandsAsSlurmDoes) {
  EXPECT_EQ(expanded("oak,gpu[001,003],yew"), "oak gpu001 gpu003 yew");
  EXPECT_EQ(expanded("ml-a100-[008-010]"), "ml-a100-008 ml-a100-009 ml-a100-010");
  EXPECT_EQ(expanded("rack[0-1]_blade[0-1]"), "rack0_blade0 rack0_blade1 rack1_blade0 rack1_blade1");
  EXPECT_EQ(expanded("n[9-11]"), "n9 n10 n11");
  EXPECT_EQ(expanded("n[098-101]"), "n098 n099 n100 n101");
  EXPECT_EQ(expanded("n[7,3,5],n3"), "n7 n3 n5 n3");
  EXPECT_EQ(expanded("n[1-2]-ib"), "n1-ib n2-ib");
  EXPECT_EQ(expanded("n[2147483647]"), "n2147483647");
}

TEST(HostList, RefusesMalformedListsByName) {
  for (const char* list : {"n[3-1]", "n[]", "n[1-2", "n1]", "n[a]", "n[1,]", "n[[1]]", "n[-1]", "", ","}) {
    EXPECT_THAT(error_of([&] { expand_hosts(list); }),
                AllOf(StartsWith("exit 2"), HasSubstr(quote(list)), HasSubstr("gpu[01-04,07]")));
  }
}

TEST(HostList, RefusesHugeListsWithoutBuildingThem) {
  EXPECT_THAT(error_of([] { expand_hosts("n[1-99999999]"); }), HasSubstr("more than 1048576 names"));
  EXPECT_THAT(error_of([] { expand_hosts("a[1-9999]b[1-9999]"); }), HasSubstr("more than 1048576 names"));
}

TEST(HostList, FoldsRunsAndKeepsTheOrder) {
  EXPECT_EQ(fold_hosts({"n9", "n10", "n2", "oak", "g08", "g09"}), "n[9-10,2],oak,g[08-09]");
  EXPECT_EQ(fold_counts({4, 4, 3}), "4(x2),3");
}

RC_GTEST_PROP(HostList, FoldingThenExpandingChangesNothing, ()) {
  std::vector<std::string> hosts(*rc::gen::inRange(1, 40));
  int number = 0;
  for (auto& host : hosts) {
    number = *rc::gen::element(number + 1, number + 1, 9, 99, 0);
    host = fmt::format("{}{:0{}}", *rc::gen::element("n", "n", "n", "r1g", "10.0.0.", ""), number,
                       *rc::gen::element(1, 1, 3, 12));
  }
  RC_ASSERT(expand_hosts(fold_hosts(hosts)) == hosts);
}

RC_GTEST_PROP(CountList, FoldingThenExpandingChangesNothing, ()) {
  const auto counts = *rc::gen::container<std::vector<int>>(rc::gen::inRange(1, 4));
  RC_ASSERT(expand_counts(fold_counts(counts)) == counts);
}

TEST(CountList, RefusesMalformedLists) {
  for (const char* list : {"4(x", "4(x0)", "x", "4,,3", "1(x99999999)"}) {
    EXPECT_THAT(error_of([&] { expand_counts(list); }), HasSubstr("4(x2),3")) << list;
  }
}

}  // namespace
}  // namespace dlrun
