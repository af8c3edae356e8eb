#include "dlrun/program/accelerate_default.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "dlrun/program/shell_script.hpp"

namespace dlrun {
namespace {

bool imports_accelerate(const std::string& word) {
  if (!word.ends_with(".py")) return false;
  const std::string script = read_script(word);
  return std::ranges::any_of(split(script, '\n'), [](std::string_view line) {
    const auto words = split_words(line);
    return words.size() > 1 && is_among_words(words[0], "import from") &&
           is_among_words(words[1].substr(0, words[1].find_first_of(".,")), "accelerate transformers trl");
  });
}

}  // namespace

std::optional<std::string> describe_ignored_accelerate_config(const std::vector<std::string>& command,
                                                              const Options& options, const Environment& environment) {
  if (!options.accelerate_config.empty() || options.declines_accelerate_config) return std::nullopt;
  if (!is_among_words(options.framework, "accelerate torch")) return std::nullopt;
  const std::string home = lookup(environment, "HF_HOME")
                               .value_or(lookup(environment, "XDG_CACHE_HOME").value_or("~/.cache") + "/huggingface");
  const std::string file = expand_home(home + "/accelerate/default_config.yaml", environment);
  if (::access(file.c_str(), F_OK) != 0) return std::nullopt;
  if (options.framework == "torch" && std::ranges::none_of(command, imports_accelerate)) return std::nullopt;
  return fmt::format("Accelerate's default config is not read; to use it give {0}={1}, or to do without, {0}={2}",
                     options.flag("accelerate-config"), printable(file), kNoAccelerateConfig);
}

}  // namespace dlrun
