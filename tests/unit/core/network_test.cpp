#include "dlrun/base/network.hpp"

#include <set>

#include "checks.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/ports.hpp"

#include <rapidcheck/gtest.h>

namespace dlrun {
namespace {

RC_GTEST_PROP(Ports, StepsOfAJobAndTasksOfAnArrayNeverShareOne, ()) {
  const int size = *rc::gen::inRange(1, 300);
  const PortRange range{20000, 20000 + size - 1};
  const auto job = *rc::gen::inRange<std::uint32_t>(1, 1U << 26);
  std::set<int> of_steps;
  std::set<int> of_jobs;
  for (int i = 0; i < size; ++i) {
    of_steps.insert(step_ports(range, job, i, 1)[0]);
    of_jobs.insert(step_ports(range, job + i, 0, 1)[0]);
  }
  RC_ASSERT(std::ssize(of_steps) == size);
  RC_ASSERT(of_jobs == of_steps);
  RC_ASSERT(*of_steps.begin() == range.first);
  const auto all = step_ports(range, job, 0, *rc::gen::inRange(1, size + 1));
  RC_ASSERT(std::set(all.begin(), all.end()).size() == all.size());
}

TEST(Ports, FiftyNeighbouringJobsOfFiftyStepsNeverShareOne) {
  std::set<int> ports;
  for (std::uint32_t i = 0; i < 2500; ++i) ports.insert(step_ports({}, 1000 + i / 50, i % 50, 1)[0]);
  EXPECT_EQ(ports.size(), 2500U);
  EXPECT_LT(*ports.rbegin(), 32768);
}

TEST(Ports, ARangeThatIsTooSmallIsRefused) {
  EXPECT_THAT(error_of([] {
                step_ports({2000, 2000}, 1, 0, 2);
              }),
              HasSubstr("needs 2 ports, but the range 2000-2000 has 1"));
}

TEST(Interfaces, AreMatchedByWholeNameOrSubnet) {
  const auto address = [](const char* text) { return IpAddress::parse(text).value(); };
  const std::vector<Interface> all{{"bond0.7", address("198.51.100.7")},
                                   {"bond0", address("fe80::1")},
                                   {"bond0", address("2001:db8::1")},
                                   {"bond0", address("192.0.2.130")}};
  EXPECT_EQ(match_interface(all, "bond0").value().address.text(), "192.0.2.130");
  EXPECT_EQ(match_interface(all, "198.51.100.0/24").value().name, "bond0.7");
  EXPECT_EQ(match_interface(all, "2001:db8::/32").value().address.text(), "2001:db8::1");
  EXPECT_FALSE(match_interface(all, "192.0.2.0/25"));
  EXPECT_FALSE(match_interface(all, "bond"));
  EXPECT_FALSE(match_interface(all, "fe80::/10"));
}

TEST(Endpoints, BracketOnlyIpv6) {
  EXPECT_EQ(format_endpoint("2001:db8::10", 1), "[2001:db8::10]:1");
  EXPECT_EQ(format_endpoint("oak", 1), "oak:1");
}

TEST(UserMaster, AnOptionBeatsAVariableWhichBeatsAPattern) {
  const Environment exported{{"MASTER_ADDR", "ash"}, {"MASTER_PORT", "1234"}};
  const auto by_option = user_master({.master_addr = "elm", .master_port = 99}, exported, "oak", true);
  EXPECT_EQ(by_option.address, "elm");
  EXPECT_EQ(by_option.port, 99);
  const auto by_variable = user_master({.master_addr = "{host}-ib"}, exported, "oak", true);
  EXPECT_EQ(by_variable.address, "ash");
  EXPECT_EQ(by_variable.port, 1234);
  EXPECT_EQ(user_master({.master_addr = "{host}-ib"}, {}, "oak", true).address, "oak-ib");
}

TEST(UserMaster, LoopbackServesOneHostOnly) {
  for (const char* name : {"localhost", "127.0.1.1", "::1", "0.0.0.0"}) {
    EXPECT_EQ(user_master({}, {{"MASTER_ADDR", name}}, "oak", false).address, name);
    const auto fixed = user_master({}, {{"MASTER_ADDR", name}}, "oak", true);
    EXPECT_FALSE(fixed.address);
    EXPECT_THAT(fixed.notice.value_or(""), AllOf(HasSubstr(name), HasSubstr("oak")));
    EXPECT_THAT(error_of([&] { user_master({.master_addr = name}, {}, "oak", true); }), HasSubstr("several nodes"));
  }
}

}  // namespace
}  // namespace dlrun
