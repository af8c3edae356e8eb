#include "dlrun/probe/journal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "checks.hpp"
#include "dlrun/probe/memory_files.hpp"

namespace dlrun {
namespace {

TEST(Journals, OutliveTheDescriptorThroughWhichTheyWereFound) {
  const FileDescriptor file = make_journal();
  note_start(file.get(), 0, ::getpid(), {});
  FileDescriptor of_rank(::dup(file.get()));
  Journal journal(fmt::format("/proc/self/fd/{}", of_rank.get()));
  note_exit(file.get(), 0, 3 << 8);
  of_rank.reset();
  journal.update();
  EXPECT_EQ(journal.ranks().at(0).wait_status, 3 << 8);
}

}  // namespace
}  // namespace dlrun
