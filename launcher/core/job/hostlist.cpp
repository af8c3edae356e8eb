#include "dlrun/job/hostlist.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxNameLength = 255;
constexpr std::size_t kMaxDigits = 9;
constexpr auto npos = std::string_view::npos;

Error malformed(std::string_view list, std::string_view reason) {
  return usage_error("the host list {} is malformed: {}; a valid one is gpu[01-04,07],login", quote(list), reason);
}

Error too_long(std::string_view list) {
  return usage_error("the host list {} has more than {} names", quote(list), kMaxHosts);
}

// Appends `prefix` with each number inside one pair of brackets. A range's first number gives the width of all its
// numbers. Every task of a job does this for every node, so it makes no string that it does not keep.
void expand_brackets(const std::string& prefix, std::string_view ranges, std::string_view list,
                     std::vector<std::string>& names) {
  if (ranges.empty()) throw malformed(list, "it has empty brackets");
  const auto entries = split(ranges, ',');
  if (names.empty()) names.reserve(entries.size());
  for (const auto range : entries) {
    const auto dash = range.find('-');
    const auto first_text = range.substr(0, dash);
    const auto first = parse_number(first_text);
    const auto last = dash == npos ? first : parse_number(range.substr(dash + 1));
    if (!first || !last) throw malformed(list, quote(range) + " is not a number or a range");
    if (*last < *first) throw malformed(list, quote(range) + " runs backwards");
    if (names.size() + static_cast<std::size_t>(*last - *first) >= kMaxHosts) throw too_long(list);
    for (std::int64_t number = *first; number <= *last; ++number) {
      const fmt::format_int digits(number);
      const std::size_t width = std::max(first_text.size(), digits.size());
      if (prefix.size() + width > kMaxNameLength) throw malformed(list, "a name is too long");
      names.emplace_back(prefix).append(width - digits.size(), '0').append(digits.data(), digits.size());
    }
  }
}

// One entry, such as "rack[0-1]_blade[0-1]". The last brackets vary fastest.
std::vector<std::string> expand_entry(std::string_view entry, std::string_view list) {
  std::vector<std::string> names{""};
  while (!entry.empty()) {
    const auto open = entry.find('[');
    const auto literal = entry.substr(0, open);
    if (literal.find(']') != npos) throw malformed(list, "a ] has no [");
    for (auto& name : names) {
      if (name.append(literal).size() > kMaxNameLength) throw malformed(list, "a name is too long");
    }
    if (open == npos) break;
    const auto close = entry.find(']', open);
    if (close == npos) throw malformed(list, "a [ has no ]");
    std::vector<std::string> longer;
    for (const auto& name : names) expand_brackets(name, entry.substr(open + 1, close - open - 1), list, longer);
    names = std::move(longer);
    entry.remove_prefix(close + 1);
  }
  return names;
}

std::size_t entry_length(std::string_view text) {
  bool in_brackets = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[' || text[i] == ']') in_brackets = text[i] == '[';
    if (!in_brackets && std::string_view(", \t\r\n").find(text[i]) != npos) return i;
  }
  return text.size();
}

struct NumberedName {
  std::string_view prefix;
  std::string_view digits;  // Empty for a name that cannot go into brackets.
};

NumberedName split_number(std::string_view host) {
  const auto start = host.find_last_not_of("0123456789") + 1;
  if (host.size() - start > kMaxDigits || start == 0) return {host, {}};
  return {host.substr(0, start), host.substr(start)};
}

// The numbers of names with one prefix, as the inside of a pair of brackets.
std::string fold_numbers(const std::vector<std::string_view>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    int next = parse_number(numbers[first]).value_or(0) + 1;
    while (last + 1 < numbers.size() && numbers[last + 1] == fmt::format("{:0{}}", next++, numbers[first].size())) {
      ++last;
    }
    ranges.push_back(first == last ? std::string(numbers[first]) : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(ranges, ",");
}

}  // namespace

std::vector<std::string> expand_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  for (std::string_view rest = list; !rest.empty();) {
    const auto entry = rest.substr(0, entry_length(rest));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    if (entry.empty()) continue;
    auto names = expand_entry(entry, list);
    if (hosts.empty()) {
      hosts = std::move(names);
    } else {
      hosts.insert(hosts.end(), std::move_iterator(names.begin()), std::move_iterator(names.end()));
    }
    if (hosts.size() > kMaxHosts) throw too_long(list);
  }
  if (hosts.empty()) throw malformed(list, "it names no host");
  return hosts;
}

std::string fold_hosts(const std::vector<std::string>& hosts) {
  std::vector<std::string> entries;
  for (std::size_t next = 0; next < hosts.size();) {
    const std::string& first = hosts[next];
    const auto [prefix, digits] = split_number(first);
    std::vector<std::string_view> numbers{digits};
    for (++next; !digits.empty() && next < hosts.size(); ++next) {
      const auto other = split_number(hosts[next]);
      if (other.prefix != prefix || other.digits.empty()) break;
      numbers.push_back(other.digits);
    }
    entries.push_back(numbers.size() == 1 ? first : fmt::format("{}[{}]", prefix, fold_numbers(numbers)));
  }
  return join(entries, ",");
}

std::vector<int> expand_counts(std::string_view list) {
  std::vector<int> counts;
  for (const auto entry : split(list, ',')) {
    const auto open = entry.find("(x");
    const auto count = parse_number(entry.substr(0, open));
    std::optional<int> repeats = 1;
    if (open != npos) {
      repeats = entry.ends_with(')') ? parse_number(entry.substr(open + 2, entry.size() - open - 3), 1) : std::nullopt;
    }
    if (!count || !repeats || counts.size() + static_cast<std::size_t>(*repeats) > kMaxHosts) {
      throw usage_error("the list of counts {} is malformed; a valid one is 4(x2),3", quote(list));
    }
    counts.insert(counts.end(), static_cast<std::size_t>(*repeats), *count);
  }
  return counts;
}

std::string fold_counts(const std::vector<int>& counts) {
  std::vector<std::string> entries;
  for (std::size_t first = 0, end = 0; first < counts.size(); first = end) {
    while (end < counts.size() && counts[end] == counts[first]) ++end;
    entries.push_back(end - first == 1 ? std::to_string(counts[first])
                                       : fmt::format("{}(x{})", counts[first], end - first));
  }
  return join(entries, ",");
}

FoldedNodes fold_nodes(const std::vector<Node>& nodes) {
  std::vector<std::string> hosts;
  std::vector<int> counts;
  for (const auto& node : nodes) {
    hosts.push_back(node.host);
    counts.push_back(node.rank_count);
  }
  return {fold_hosts(hosts), fold_counts(counts)};
}

std::vector<Node> expand_nodes(std::string_view hosts, std::string_view rank_counts) {
  auto names = expand_hosts(hosts);
  const auto counts = expand_counts(rank_counts);
  if (names.size() != counts.size())
    throw failure("the counts {} do not fit the hosts {}", quote(rank_counts), quote(hosts));
  std::vector<Node> nodes;
  nodes.reserve(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) nodes.push_back({std::move(names[i]), counts[i]});
  return nodes;
}

}  // namespace dlrun
