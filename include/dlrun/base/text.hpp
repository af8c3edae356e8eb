// Reading and writing the small pieces of text that options, variables and messages are made of.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun {

// Keeps empty fields, but an empty text has none. The views point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);

// The runs of characters between white space.
std::vector<std::string_view> split_words(std::string_view text);

// `words` has white space between them.
bool is_among_words(std::string_view word, std::string_view words);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

std::string_view trim(std::string_view text);

// Without the marks that Windows editors put at the start of a file.
std::string_view skip_byte_order_marks(std::string_view text);

// Of the ASCII letters alone, whatever the locale.
std::string lower_case(std::string_view text);

// The part of a path after its last slash.
std::string_view base_name(std::string_view path);

// Decimal digits and nothing else, with a value from `min` to `max`.
std::optional<int> parse_number(std::string_view text, int min = 0, int max = INT32_MAX);

// 1 or 0, true or false, yes or no, on or off, in any case.
std::optional<bool> parse_switch(std::string_view text);

// Seconds, numbers with units ("10min", "1h30m"), or a time as Slurm writes it ("00:10:00", "1-12"). At most a year.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
std::string format_duration(std::chrono::milliseconds duration);

// Somebody's text with its control characters escaped, so that a terminal shows it rather than obeys it.
// It is first cut to `most_bytes`, between two characters.
std::string printable(std::string_view text, std::size_t most_bytes = std::string_view::npos);

// The same in quotes, and cut if very long.
std::string quote(std::string_view text);

// "1 GPU", "8 GPUs".
std::string counted(std::size_t count, std::string_view noun);

// Numbers as "0-3,8", in the order given.
std::string format_ranges(const std::vector<int>& numbers);

// The reverse, for numbers up to `max`. Nothing if the text is malformed.
std::optional<std::vector<int>> parse_ranges(std::string_view text, int max);

}  // namespace dlrun
