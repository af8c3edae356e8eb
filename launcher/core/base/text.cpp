#include "dlrun/base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace dlrun {
namespace {

constexpr std::string_view kWhiteSpace = " \t\r\n\f\v";

// In milliseconds, as are the results of the two functions below.
constexpr double kSecond = 1e3;
constexpr double kMinute = 60 * kSecond;
constexpr double kHour = 60 * kMinute;
constexpr double kDay = 24 * kHour;

// MINUTES:SECONDS, HOURS:MINUTES:SECONDS, or DAYS-HOURS[:MINUTES[:SECONDS]].
std::optional<double> read_slurm_time(std::string_view text) {
  const auto dash = text.find('-');
  const auto days = dash == std::string_view::npos ? 0 : parse_number(text.substr(0, dash));
  const auto fields = split(text.substr(dash + 1), ':');
  if (!days || fields.empty() || fields.size() > 3) return std::nullopt;
  double total = *days * kDay;
  double unit = dash == std::string_view::npos && fields.size() == 2 ? kMinute : kHour;
  for (const auto field : fields) {
    const auto count = parse_number(field);
    if (!count) return std::nullopt;
    total += *count * unit;
    unit /= 60;
  }
  return total;
}

// Each unit is smaller than the one before. Only a number that stands alone may have none, since "1h30" could mean
// minutes or seconds.
std::optional<double> add_up_units(std::string_view text) {
  constexpr std::array<std::pair<double, std::string_view>, 5> kUnits{{{kDay, "d day days"},
                                                                       {kHour, "h hr hrs hour hours"},
                                                                       {kMinute, "m min mins minute minutes"},
                                                                       {kSecond, "s sec secs second seconds"},
                                                                       {1, "ms msec millisecond milliseconds"}}};
  std::optional<double> total;
  for (const auto* unit = kUnits.begin(); !text.empty(); ++unit) {
    double count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed);
    if (error != std::errc()) return std::nullopt;
    text = trim(text.substr(end - text.data()));
    if (text.empty() && !total) return count * kSecond;
    const std::string_view name = text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
    unit = std::find_if(unit, kUnits.end(), [&](const auto& each) { return is_among_words(name, each.second); });
    if (unit == kUnits.end()) return std::nullopt;
    total = total.value_or(0) + count * unit->first;
    text = trim(text.substr(name.size()));
  }
  return total;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  if (text.empty()) return fields;
  for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find(separator);
    fields.push_back(text.substr(0, end));
  }
  return fields;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = trim(text); !text.empty(); text = trim(text.substr(words.back().size()))) {
    words.push_back(text.substr(0, text.find_first_of(kWhiteSpace)));
  }
  return words;
}

bool is_among_words(std::string_view word, std::string_view words) {
  return std::ranges::count(split_words(words), word) > 0;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const auto& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string_view trim(std::string_view text) {
  const auto first = text.find_first_not_of(kWhiteSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kWhiteSpace) - first + 1);
}

std::string_view skip_byte_order_marks(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  while (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::optional<int> parse_number(std::string_view text, int min, int max) {
  if (text.empty() || text.front() == '-') return std::nullopt;
  int value = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || value < min || value > max) return std::nullopt;
  return value;
}

std::optional<bool> parse_switch(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (is_among_words(word, "1 true yes on t y")) return true;
  return is_among_words(word, "0 false no off f n") ? std::optional(false) : std::nullopt;
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const std::string word = lower_case(trim(text));
  const auto milliseconds = word.find_first_of(":-") != std::string::npos ? read_slurm_time(word) : add_up_units(word);
  const bool in_range = milliseconds >= 0 && milliseconds <= 366 * kDay;  // False for "nan" too.
  return in_range ? std::optional(std::chrono::milliseconds(std::llround(*milliseconds))) : std::nullopt;
}

std::string format_duration(std::chrono::milliseconds duration) {
  return fmt::format("{:g} s", std::chrono::duration<double>(duration).count());
}

std::string printable(std::string_view text, std::size_t most_bytes) {
  while (most_bytes > 0 && most_bytes < text.size() && (text[most_bytes] & 0xc0) == 0x80) --most_bytes;
  std::string result;
  for (const char c : text.substr(0, most_bytes)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x80 && byte < 0xa0 && result.ends_with('\xc2')) {  // U+0080 to U+009F are controls too.
      result.replace(result.size() - 1, 1, fmt::format("\\u{:04x}", byte));
    } else {
      result += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
    }
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  return fmt::format("'{}{}'", printable(text, kLongest), text.size() > kLongest ? "..." : "");
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(ranges, ",");
}

std::optional<std::vector<int>> parse_ranges(std::string_view text, int max) {
  std::vector<int> numbers;
  for (const auto range : split(text, ',')) {
    const auto dash = range.find('-');
    const auto first = parse_number(range.substr(0, dash), 0, max);
    const auto last = dash == std::string_view::npos ? first : parse_number(range.substr(dash + 1), 0, max);
    if (!first || !last || *last < *first || numbers.size() > static_cast<std::size_t>(max)) return std::nullopt;
    for (int number = *first; number <= *last; ++number) numbers.push_back(number);
  }
  return numbers;
}

}  // namespace dlrun
