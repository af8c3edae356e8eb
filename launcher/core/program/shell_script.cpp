#include "dlrun/program/shell_script.hpp"

#include <filesystem>

#include "dlrun/base/file_descriptor.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

struct ShellCommand {
  std::vector<std::string> words;
  std::string_view separator;  // What comes before it, such as ";" or "||".
};

// Takes one word off the front. Parentheses hold their text together, as in $(...).
std::string take_shell_word(std::string_view& text) {
  std::string word;
  char open_quote = 0;
  for (int depth = 0; !text.empty(); text.remove_prefix(1)) {
    const char c = text[0];
    if (c == '\\' && open_quote != '\'' && text.size() > 1) {
      text.remove_prefix(1);
      if (text[0] != '\n') word += text[0];
    } else if (open_quote != 0 ? c == open_quote : c == '\'' || c == '"' || c == '`') {
      open_quote = open_quote != 0 ? '\0' : c;
    } else if (open_quote == 0 && depth == 0 && std::string_view(" \t\r\n;&|").find(c) != std::string_view::npos) {
      break;
    } else {
      if (open_quote == 0) depth = std::max(depth + (c == '(' ? 1 : 0) - (c == ')' ? 1 : 0), 0);
      word += c;
    }
  }
  return word;
}

std::vector<ShellCommand> split_commands(std::string_view text) {
  std::vector<ShellCommand> commands(1);
  while (!text.empty()) {
    const std::size_t size = text.starts_with("&&") || text.starts_with("||") ? 2 : 1;
    if (text[0] == '#') {
      text.remove_prefix(std::min(text.find('\n'), text.size()));
    } else if (std::string_view("\n;&|").find(text[0]) != std::string_view::npos) {
      if (!commands.back().words.empty()) commands.push_back({.separator = text.substr(0, size)});
      text.remove_prefix(size);
    } else if (trim(text.substr(0, 1)).empty()) {
      text.remove_prefix(1);
    } else if (std::string word = take_shell_word(text); !word.empty()) {
      commands.back().words.push_back(std::move(word));
    }
  }
  if (commands.back().words.empty()) commands.pop_back();
  return commands;
}

// An exit with an error, as in `cd x || exit 1`, is not a way for a rank to go on without what follows.
bool may_end_well(const std::vector<std::string>& words) {
  const auto end = std::ranges::find_if(words, [](const auto& word) { return is_among_words(word, "exec exit"); });
  return end != words.end() && (*end == "exec" || end + 1 == words.end() || !parse_number(end[1], 1));
}

}  // namespace

std::vector<std::vector<std::string>> unconditional_commands(std::string_view script) {
  std::vector<std::vector<std::string>> sure;
  int depth = 0;
  bool follows_test = false;
  for (const auto& [words, separator] : split_commands(script)) {
    const bool is_chained = separator == "&&" || separator == "||" || separator == "|";
    // `cd x && run` means to run, but `[ $RANK = 0 ] && run` does not.
    follows_test = separator == "||" || (is_chained && follows_test);
    const auto first =
        std::ranges::find_if(words, [](const auto& word) { return !is_among_words(word, "then do else"); });
    const bool opens =
        (first != words.end() && is_among_words(*first, "if case for while until select")) ||
        std::ranges::any_of(words, [](const auto& word) { return word == "{" || word.ends_with("(){"); });
    if (depth == 0 && !opens && !follows_test) {
      sure.push_back(words);
      const bool replaces_shell =
          words[0] == "exec" && words.size() > 1 && words[1].find_first_of("<>") == std::string::npos;
      if (words[0] == "exit" || replaces_shell) break;
    } else if (may_end_well(words)) {
      break;
    }
    if (std::ranges::any_of(words, [](const auto& word) { return word.find("<<") != std::string::npos; })) break;
    depth += (opens ? 1 : 0) - (is_among_words(words[0], "fi esac done }") ? 1 : 0);
    follows_test |= is_among_words(words[0], "[ [[ test ! mkdir flock") || words[0].starts_with('(');
  }
  return sure;
}

std::string read_script(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? read_file(path, 1 << 16).value_or("") : "";
}

}  // namespace dlrun
