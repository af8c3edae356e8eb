#include "dlrun/base/unprivileged_child.hpp"

#include <unistd.h>

#include <csignal>

#include "checks.hpp"

namespace dlrun {
namespace {

std::string outcome(const std::function<std::string()>& work, Duration timeout = std::chrono::seconds(60)) {
  return error_of([&] { run_unprivileged("the work", {.timeout = timeout, .max_record_size = 1000}, work); });
}

TEST(Confined, ReturnsTheRecordUnchanged) {
  const std::string bytes("a\0end\1\xff", 7);
  EXPECT_EQ(run_unprivileged("the work", {.timeout = std::chrono::seconds(60), .max_record_size = 1000},
                             [&] { return std::string(bytes); }),
            bytes);
}

TEST(Confined, ExplainsEveryWayOfFailing) {
  EXPECT_EQ(outcome([]() -> std::string { throw usage_error("no"); }), "exit 2: no");
  EXPECT_EQ(outcome([] { return std::to_string(::raise(SIGKILL)); }),
            "exit 125: the work was killed by SIGKILL (signal 9)");
  EXPECT_EQ(outcome([] { return std::string(1 << 20, 'x'); }), "exit 125: the work returned more than 1000 bytes");
  EXPECT_EQ(outcome([] { return std::to_string(::pause()); }, Duration(50)),
            "exit 125: the work did not finish within 0.05 s");
}

}  // namespace
}  // namespace dlrun
