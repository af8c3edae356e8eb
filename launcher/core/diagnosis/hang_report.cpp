#include "dlrun/diagnosis/hang_report.hpp"

#include <algorithm>
#include <map>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kNamedGroups = 5;
constexpr std::size_t kQuotedFrames = 10;
constexpr std::size_t kWidth = 200;

struct Frame {
  std::string file;
  std::string line;
  std::string function;

  auto operator<=>(const Frame&) const = default;
  bool is_library() const { return file.find("/lib/python") != std::string::npos || file.starts_with('<'); }
  std::string place() const { return fmt::format("{}:{}", base_name(file), line); }
};

// The main thread's, innermost first. faulthandler prints that thread last, as lines of: File "a.py", line 3 in f
std::vector<Frame> main_frames(std::string_view dump) {
  std::vector<Frame> frames;
  for (const auto text : split(dump, '\n')) {
    if (text.find("(most recent call first)") != std::string_view::npos) frames.clear();
    const auto line = text.rfind("\", line ");
    const auto function = text.find(" in ", line);
    if (!text.starts_with("  File \"") || function == std::string_view::npos || line < 8) continue;
    const auto part = [&](std::size_t from, std::size_t to) {
      return printable(text.substr(from, std::min(to - from, kWidth)));
    };
    frames.push_back({part(8, line), part(line + 8, function), part(function + 4, text.size())});
  }
  return frames;
}

struct Group {
  bool stopped = false;
  std::vector<Frame> frames;
  std::vector<const RankStack*> ranks;

  // Such a rank is a victim, however few share its place.
  bool waits_for_others() const {
    const auto is_collective = [](const Frame& frame) { return frame.file.find("/distributed") != std::string::npos; };
    return !frames.empty() && frames[0].is_library() && std::any_of(frames.begin(), frames.end(), is_collective);
  }

  auto suspicion_order() const { return std::tuple(!stopped, waits_for_others(), ranks.size(), ranks[0]->rank); }

  std::string describe() const {
    const bool one = ranks.size() == 1;
    const std::string who =
        one ? fmt::format("rank {} on {}", ranks[0]->rank, printable(ranks[0]->host)) : counted(ranks.size(), "rank");
    const char* const is = one ? "is" : "are";
    if (stopped) return fmt::format("{} {} stopped, by a signal or a debugger", who, is);
    if (frames.empty()) return who + " gave no Python stack";
    const auto own = std::find_if(frames.begin(), frames.end(), [](const Frame& frame) { return !frame.is_library(); });
    if (own == frames.begin()) return fmt::format("{} {} at {}", who, is, own->place());
    return fmt::format("{} {} in {}{}", who, one ? "waits" : "wait", frames[0].function,
                       own == frames.end() ? "" : " at " + own->place());
  }
};

// The likeliest cause comes first.
std::vector<Group> group_stacks(const std::vector<RankStack>& stacks) {
  std::map<std::pair<bool, std::vector<Frame>>, std::vector<const RankStack*>> by_place;
  for (const RankStack& stack : stacks) {
    by_place[{stack.stopped, stack.stopped ? std::vector<Frame>() : main_frames(stack.stack)}].push_back(&stack);
  }
  std::vector<Group> groups;
  for (auto& [place, ranks] : by_place) {
    std::sort(ranks.begin(), ranks.end(), [](const auto* a, const auto* b) { return a->rank < b->rank; });
    groups.push_back({place.first, place.second, ranks});
  }
  std::sort(groups.begin(), groups.end(),
            [](const Group& a, const Group& b) { return a.suspicion_order() < b.suspicion_order(); });
  return groups;
}

}  // namespace

Verdict describe_hang(const Hang& hang) {
  Verdict verdict{kExitTimeout,
                  {fmt::format("the job hangs: no output or heartbeat for {}", format_duration(hang.silence))},
                  {Cause::Kind::kHang}};
  auto& report = verdict.report;
  if (!hang.silent_hosts.empty()) {
    report.push_back(fmt::format("dlrun on {} does not answer", name_hosts(hang.silent_hosts)));
    verdict.cause.host = hang.silent_hosts[0];
  }
  if (hang.first_success) report.push_back(*hang.first_success + " had exited with code 0 while the others went on");
  const auto groups = group_stacks(hang.stacks);
  if (groups.empty()) return verdict;

  for (std::size_t i = std::min(groups.size(), kNamedGroups); i-- > 0;) report.push_back(groups[i].describe());
  if (groups.size() > kNamedGroups)
    report.push_back(fmt::format("the rest are in {}", counted(groups.size() - kNamedGroups, "other place")));
  const Group& odd = groups[0];
  const RankStack& example = *odd.ranks[0];
  if ((groups.size() > 1 || odd.stopped) && verdict.cause.host.empty()) {
    verdict.cause.host = example.host;
    verdict.cause.rank = example.rank;
    if (odd.ranks.size() > 1)
      report.push_back(
          fmt::format("the first of the last group is rank {} on {}", example.rank, printable(example.host)));
  }
  for (std::size_t i = 0; i < std::min(odd.frames.size(), kQuotedFrames); ++i) {
    report.push_back(fmt::format("  | {}:{} in {}", odd.frames[i].file, odd.frames[i].line, odd.frames[i].function));
  }
  return verdict;
}

}  // namespace dlrun
