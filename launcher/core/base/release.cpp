#include "dlrun/base/release.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr int kOldestProtocol = 2;
constexpr int kNewestProtocol = 2;

bool overlaps_our_protocols(std::string_view range) {
  const auto ends = split(range, '-');
  const auto oldest = ends.size() == 2 ? parse_number(ends[0]) : std::nullopt;
  const auto newest = oldest ? parse_number(ends[1]) : std::nullopt;
  return newest && *oldest <= kNewestProtocol && *newest >= kOldestProtocol;
}

}  // namespace

std::string own_release_name() { return "dlrun " DLRUN_VERSION; }

std::string own_release() {
  return fmt::format("{} {} {}-{}", own_release_name(), kProtocolsWord, kOldestProtocol, kNewestProtocol);
}

std::optional<std::string> find_release_conflict(std::string_view other) {
  const auto words = split_words(other);
  if (words.size() >= 4 && words[2] == kProtocolsWord && overlaps_our_protocols(words[3])) return std::nullopt;
  const std::string_view name = trim(other.substr(0, other.find(kProtocolsWord)));
  return fmt::format("is {}, which cannot work with {}", quote(name), own_release_name());
}

std::string describe_unknown_setting(std::string_view setting, std::string_view host) {
  return fmt::format("{} on {} does not know {}, and runs without it; install the newer release there",
                     own_release_name(), host, printable(setting));
}

}  // namespace dlrun
