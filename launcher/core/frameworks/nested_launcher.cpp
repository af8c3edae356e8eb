#include "dlrun/frameworks/nested_launcher.hpp"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/framework.hpp"

namespace dlrun {
namespace {

using Words = std::span<const std::string_view>;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> list) {
  return std::find(list.begin(), list.end(), word) != list.end();
}

// `arguments` follow the interpreter's name.
std::optional<std::string> launcher_run_by_python(Words arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view word = arguments[i];
    if (word.starts_with("-m")) {
      const std::string_view module = word.size() > 2 || i + 1 == arguments.size() ? word.substr(2) : arguments[i + 1];
      const bool launches = is_one_of(module, {"torch.distributed.run", "torch.distributed.launch",
                                               "paddle.distributed.launch", "accelerate.commands.launch"});
      return launches ? std::optional(std::string(module)) : std::nullopt;
    }
    if (word == "-X" || word == "-W") {
      ++i;
    } else if (word == "-c" || !word.starts_with('-')) {
      return base_name(word) == "torchrun" ? std::optional<std::string>("torchrun") : std::nullopt;
    }
  }
  return std::nullopt;
}

// Takes the wrappers, their flags and any assignments off the front.
Words without_wrappers(Words words) {
  while (!words.empty()) {
    const std::string_view name = base_name(words[0]);
    const bool is_runner = is_one_of(name, {"uv", "poetry", "pixi", "pdm"}) && words.size() > 1 && words[1] == "run";
    const bool is_prefix = is_one_of(name, {"env", "exec", "time", "nice", "nohup", "stdbuf"}) ||
                           words[0].starts_with('-') || words[0].find('=') != std::string_view::npos;
    if (!is_runner && !is_prefix) break;
    words = words.subspan(is_runner ? 2 : 1);
  }
  return words;
}

std::optional<std::string> launcher_in(Words words) {
  if (words.empty()) return std::nullopt;
  const std::string_view name = base_name(words[0]);
  if (is_one_of(name, {"dlrun", "torchrun", "deepspeed", "fleetrun"})) return std::string(name);
  if (name == "accelerate" && words.size() > 1 && words[1] == "launch") return "accelerate launch";
  return name.starts_with("python") ? launcher_run_by_python(words.subspan(1)) : std::nullopt;
}

}  // namespace

std::optional<std::string> find_nested_launcher(const std::vector<std::string>& command) {
  const std::vector<std::string_view> all(command.begin(), command.end());
  const Words words = without_wrappers(all);
  const bool is_shell_line = words.size() > 2 && is_one_of(base_name(words[0]), {"sh", "bash", "zsh"}) &&
                             words[1].starts_with('-') && words[1].ends_with('c');
  return is_shell_line ? launcher_in(without_wrappers(split_words(words[2]))) : launcher_in(words);
}

void refuse_nested_launcher(const std::vector<std::string>& command) {
  const auto launcher = find_nested_launcher(command);
  if (!launcher) return;
  throw usage_error(
      "{0} starts ranks itself, and so does {1}framework: each rank would start a full set more. Run the script "
      "directly (srun {1}framework=torch ... python train.py), or keep {0} and give {1}framework={2}",
      *launcher, kSrunFlagPrefix, kFrameworkOff);
}

}  // namespace dlrun
