#include "dlrun/program/nested_launcher.hpp"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/program/shell_script.hpp"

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

bool is_shell(std::string_view word) { return is_among_words(base_name(word), "sh bash zsh dash ksh"); }

// Where the wrapped command starts. Each wrapper has options of its own, so this looks for a word that we know. An
// image, an environment or a package may have a launcher's name too.
Words without_other_wrappers(Words words) {
  constexpr std::string_view kContainers = "apptainer singularity enroot docker podman podman-hpc ch-run sarus";
  constexpr std::string_view kRunners = "conda mamba micromamba uv poetry pixi pdm";
  constexpr std::string_view kOthers =
      "shifter env exec time nice nohup stdbuf numactl taskset timeout "
      "hwloc-bind setsid nsys ncu rocprof strace";
  while (!words.empty() && words[0].find('=') != std::string_view::npos) words = words.subspan(1);
  const bool is_container = !words.empty() && is_among_words(base_name(words[0]), kContainers);
  const bool is_runner = words.size() > 1 && words[1] == "run" && is_among_words(base_name(words[0]), kRunners);
  if (words.empty() || !(is_container || is_runner || is_among_words(base_name(words[0]), kOthers))) return words;
  const auto is_interpreter = [](std::string_view word) {
    return is_shell(word) || base_name(word).starts_with("python");
  };
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string_view before = words[i - 1];
    const bool may_be_value = before.starts_with('-') && before != "--" && before.find('=') == std::string_view::npos;
    const bool may_be_name = (may_be_value && is_among_words(base_name(words[i]), "deepspeed dlrun")) ||
                             (is_container && is_among_words(before, "exec run start")) ||
                             is_among_words(before, "install add show pull activate") ||
                             (i + 1 < words.size() && is_interpreter(words[i + 1]));
    if (!may_be_name && launcher_in(words.subspan(i))) return words.subspan(i);
    const bool is_script = words[i].ends_with(".sh") || words[i].ends_with(".py");
    if (is_script || (is_interpreter(words[i]) && !may_be_value)) return words.subspan(i);
  }
  return {};
}

std::optional<std::string> hidden_launcher_in(const std::vector<std::string>& command, int depth) {
  constexpr int kDeepest = 4;
  const std::vector<std::string_view> all(command.begin(), command.end());
  const Words words = without_other_wrappers(all);
  if (words.empty() || depth > kDeepest) return std::nullopt;
  if (auto launcher = launcher_in(words)) return launcher;

  const bool names_shell = is_shell(words[0]);
  const auto source = std::find_if(words.begin() + (names_shell ? 1 : 0), words.end(),
                                   [](std::string_view word) { return !word.starts_with('-'); });
  if (source == words.end()) return std::nullopt;
  const bool is_line = names_shell && source[-1].starts_with('-') && source[-1].ends_with('c');
  if (!names_shell && source->find('/') == std::string_view::npos) return std::nullopt;
  const std::string script = is_line ? std::string(*source) : read_script(std::string(*source));
  const auto first_line = split_words(std::string_view(script).substr(0, script.find('\n')));
  if (!names_shell && !(script.starts_with("#!") && std::ranges::any_of(first_line, is_shell))) return std::nullopt;

  std::vector<std::string> arguments(source + (is_line && source + 1 != words.end() ? 2 : 1), words.end());
  for (std::vector<std::string> inner : unconditional_commands(script)) {
    if (is_among_words(inner[0], "shift set") && std::ranges::count(inner, "--") + (inner[0] == "shift" ? 1 : 0) > 0)
      arguments.clear();
    if (const auto place = std::ranges::find(inner, "$@"); place != inner.end()) {
      inner.insert(inner.erase(place), arguments.begin(), arguments.end());
    }
    const auto launcher = hidden_launcher_in(inner, depth + 1);
    const bool only_asks = std::ranges::any_of(
        inner, [](const auto& word) { return is_among_words(word, "-h --help --version --dry-run --doctor"); });
    if (launcher && !only_asks) return is_line ? *launcher : fmt::format("{} in {}", *launcher, printable(*source));
  }
  return std::nullopt;
}

// Whoever only drops `accelerate launch` would train without the settings in its config file.
std::string advice_on_config(std::string_view launcher, std::string_view flag_prefix) {
  if (!launcher.starts_with("accelerate")) return "";
  return fmt::format(". To keep its precision, FSDP or DeepSpeed settings without it, give {}accelerate-config=FILE",
                     flag_prefix);
}

}  // namespace

std::optional<std::string> find_nested_launcher(const std::vector<std::string>& command) {
  const std::vector<std::string_view> all(command.begin(), command.end());
  const Words words = without_wrappers(all);
  const bool is_shell_line = words.size() > 2 && is_one_of(base_name(words[0]), {"sh", "bash", "zsh"}) &&
                             words[1].starts_with('-') && words[1].ends_with('c');
  return is_shell_line ? launcher_in(without_wrappers(split_words(words[2]))) : launcher_in(words);
}

std::optional<std::string> find_hidden_launcher(const std::vector<std::string>& command) {
  return hidden_launcher_in(command, 0);
}

void refuse_nested_launcher(const std::vector<std::string>& command, bool job_has_framework) {
  const auto launcher = find_nested_launcher(command);
  if (!launcher) return;
  throw usage_error(
      "{0} starts ranks itself, and so does {1}framework: each rank would start a full set more. Run the script "
      "directly (srun {1}framework={4} ... python train.py), or keep {0} and {2}{3}",
      *launcher, kSrunFlagPrefix,
      job_has_framework ? fmt::format("take {}framework out of the job's options", kSrunFlagPrefix)
                        : fmt::format("give {}framework={}", kSrunFlagPrefix, kFrameworkOff),
      advice_on_config(*launcher, kSrunFlagPrefix), launcher->starts_with("accelerate") ? "accelerate" : "torch");
}

void refuse_hidden_launcher(const std::vector<std::string>& command, const Options& options, int nodes) {
  const auto launcher = find_hidden_launcher(command);
  if (!launcher) return;
  throw usage_error(
      "{} starts ranks itself, so each of our ranks would start a full set more, on the same GPUs. Put python in "
      "that launcher's place, without the launcher's flags; or keep it, and {}{}",
      *launcher,
      options.flag_prefix == kSrunFlagPrefix
          ? fmt::format("give {}={} --ntasks-per-node=1 --ntasks={}", options.flag("framework"), kFrameworkOff, nodes)
          : "run the command without the outer dlrun",
      advice_on_config(*launcher, options.flag_prefix));
}

}  // namespace dlrun
