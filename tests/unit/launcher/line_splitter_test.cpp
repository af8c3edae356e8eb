#include "supervise/output/line_splitter.hpp"

#include <random>

#include "checks.hpp"

namespace dlrun {
namespace {

TEST(LineSplitter, GivesTheSameLinesHoweverTheBytesAreCut) {
  const std::string text = "one\n\ntwo\r\n\r10%\r20%\nlast";
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (unsigned round = 0; round < 500; ++round) {
    LineSplitter splitter("> ");
    std::string shown;
    for (std::string_view rest = text; !rest.empty();) {
      const auto piece = rest.substr(0, 1 + random() % 6);
      const std::string lines = splitter.feed(piece);
      ASSERT_TRUE(lines.empty() || lines.ends_with('\n'));
      shown += lines;
      rest.remove_prefix(piece.size());
    }
    ASSERT_EQ(shown + splitter.finish(), "> one\n> \n> two\r\n\r> 10%\r> 20%\n> last\n");
  }
}

TEST(LineSplitter, KnowsWhetherTheUnfinishedLineIsAProgressBar) {
  LineSplitter splitter;
  for (const auto& [piece, is_bar] :
       {std::pair{"a", false}, {"\r1", true}, {"2", true}, {"\r3\nb", false}, {"\n\r", true}}) {
    splitter.feed(piece);
    EXPECT_EQ(splitter.holds_progress_bar(), is_bar) << piece;
  }
  splitter.take_unfinished();
  EXPECT_FALSE(splitter.holds_progress_bar());
}

}  // namespace
}  // namespace dlrun
