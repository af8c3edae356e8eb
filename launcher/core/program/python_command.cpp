#include "dlrun/program/python_command.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"

namespace dlrun {

bool names_python(std::string_view word) {
  constexpr std::string_view kStem = "python";
  const std::string_view name = base_name(word);
  return name.starts_with(kStem) && name.find_first_not_of("0123456789.t", kStem.size()) == std::string_view::npos;
}

namespace {

// As in `uv run --python python3.12` or `run.sh --language python`, but not in `conda run --live-stream python x.py`.
bool is_value_of_flag(const std::vector<std::string>& command, std::size_t at) {
  if (at == 0 || !command[at - 1].starts_with('-') || command[at - 1] == "--") return false;
  if (at + 1 == command.size() || is_among_words(command[at - 1], "--python -p -n --name")) return true;
  return command[at + 1].starts_with("--");
}

}  // namespace

std::optional<PythonCommand> find_python(const std::vector<std::string>& command) {
  const bool is_runner = command.size() > 2 && command[1] == "run";
  for (auto word = command.begin(); word != command.end(); ++word) {
    if (names_python(*word) && !is_value_of_flag(command, word - command.begin())) {
      return PythonCommand{{command.begin(), word + 1}, {word, command.end()}};
    }
    if (!word->ends_with(".py")) continue;
    if (!is_runner || word[-1] == "--script") break;
    PythonCommand found{{command.begin(), word}, {word, command.end()}};  // As in `uv run train.py`.
    found.python.emplace_back("python");
    found.program.insert(found.program.begin(), "python");
    return found;
  }
  return std::nullopt;
}

PythonCommand find_python_or(const std::vector<std::string>& command, const std::string& usual_python) {
  return find_python(command).value_or(PythonCommand{{usual_python}, command});
}

}  // namespace dlrun
