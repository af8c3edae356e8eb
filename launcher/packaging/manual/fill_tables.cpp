// Usage: fill_tables man|markdown|bash INPUT OUTPUT
// Copies INPUT, and writes a table of the program's between each line that holds "table: NAME" and the next that holds
// "end of table". Those lines are comments of the page's language and stay, so OUTPUT may be INPUT.
#include <algorithm>
#include <fstream>

#include "cli/help.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/site_policy.hpp"

namespace dlrun {
namespace {

struct Table {
  std::string prefix;  // Of each name.
  std::vector<HelpEntry> entries;
};

std::vector<HelpEntry> options_that(bool OptionSpec::*property) {
  std::vector<HelpEntry> entries = option_entries();
  std::erase_if(entries, [&](const HelpEntry& entry) {
    return std::ranges::none_of(option_table(),
                                [&](const OptionSpec& spec) { return spec.name == entry.name && spec.*property; });
  });
  return entries;
}

Table find_table(std::string_view name) {
  if (name == "options") return {"--", option_entries()};
  if (name == "srun-options") return {"--dl-", option_entries()};
  if (name == "supervising-options") return {"--dl-", options_that(&OptionSpec::supervises)};
  if (name == "flags") return {"--", flag_entries()};
  if (name == "paddle-flags") return {"--", paddle_entries()};
  Table table;
  if (name == "site-defaults") {
    table.entries = options_that(&OptionSpec::site_may_set);
    for (HelpEntry& entry : table.entries) {
      if (entry.value_name.empty()) entry.value_name = "1|0";
    }
  } else if (name == "site-policy") {
    for (const PolicySpec& spec : policy_table()) table.entries.push_back({spec.name, spec.value_name, spec.help});
  } else {
    throw usage_error("there is no table {}", quote(name));
  }
  return table;
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

std::string meaning(const HelpEntry& entry) {
  return entry.name == "framework" ? fmt::format("{} One of: {}.", entry.help, framework_names()) : entry.help;
}

std::string as_man(const Table& table) {
  std::string text;
  for (const HelpEntry& entry : table.entries) {
    text += fmt::format(".TP\n.B {}\n{}\n", escaped(entry.synopsis(table.prefix), "-"), escaped(meaning(entry), "-"));
  }
  return text;
}

std::string as_markdown(const Table& table) {
  std::string text = fmt::format("\n| {} | Meaning |\n|---|---|\n", table.prefix.empty() ? "Setting" : "Flag");
  for (const HelpEntry& entry : table.entries) {
    text += fmt::format("| `{}` | {} |\n", escaped(entry.synopsis(table.prefix), "|"), escaped(meaning(entry), "|"));
  }
  return text + "\n";
}

// The elements of an associative array, from each flag to its value's name.
std::string as_bash(const Table& table) {
  std::string frameworks = framework_names();
  std::erase(frameworks, ' ');
  std::ranges::replace(frameworks, ',', '|');
  std::string text;
  for (const HelpEntry& entry : table.entries) {
    std::string value = entry.name == "framework" ? frameworks : entry.value_name;
    if (value.starts_with('[')) value.clear();  // The next word is not its value.
    text += fmt::format("        [{}{}]='{}'\n", table.prefix, entry.name, value);
    if (entry.letter != 0) text += fmt::format("        [-{}]='{}'\n", entry.letter, value);
  }
  return text;
}

std::string render(std::string_view language, const Table& table) {
  if (language == "man") return as_man(table);
  if (language == "markdown") return as_markdown(table);
  if (language == "bash") return as_bash(table);
  throw usage_error("there is no language {}; give man, markdown or bash", quote(language));
}

std::string fill(std::string_view language, std::string_view page) {
  std::string text;
  bool in_table = false;
  for (const auto line : split(page.substr(0, page.find_last_not_of('\n') + 1), '\n')) {
    if (line.find("end of table") != std::string_view::npos) in_table = false;
    if (in_table) continue;
    text += fmt::format("{}\n", line);
    const auto words = split_words(line);
    in_table = words.size() >= 3 && words[1] == "table:";
    if (in_table) text += render(language, find_table(words[2]));
  }
  if (in_table) throw usage_error("the last table has no line with 'end of table'");
  return text;
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 3) throw usage_error("usage: fill_tables man|markdown|bash INPUT OUTPUT");
  const auto page = read_file(arguments[1]);
  if (!page) throw system_failure("read " + arguments[1]);
  const std::string text = fill(arguments[0], *page);
  if (!(std::ofstream(arguments[2]) << text << std::flush)) throw system_failure("write " + arguments[2]);
}

}  // namespace
}  // namespace dlrun

int main(int argc, char** argv) {
  try {
    dlrun::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    dlrun::say(error.what());
    return dlrun::exit_code_of(error);
  }
}
