#include "spank/submit/slurm_parser.hpp"

#include <dlfcn.h>
#include <getopt.h>

#include <algorithm>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"
#include "spank/submit/slurmctld.hpp"

namespace dlrun::spank {
namespace {

template <typename Pointer>
bool look_up(Pointer& pointer, const char* symbol) {
  pointer = reinterpret_cast<Pointer>(::dlsym(RTLD_DEFAULT, symbol));
  return pointer != nullptr;
}

}  // namespace

std::optional<SlurmParser> SlurmParser::find() {
  const std::string release = fmt::format("{}.{:02}", slurm_release() / 100, slurm_release() % 100);
  const bool is_checked = std::ranges::count(split_words(DLRUN_CHECKED_SLURM), release) > 0;
  SlurmParser parser;
  const bool found =
      is_checked && look_up(parser.options_, "opt") && look_up(parser.is_set_, "slurm_option_isset") &&
      look_up(parser.next_set_, "slurm_option_get_next_set") && look_up(parser.get_, "slurm_option_get") &&
      look_up(parser.set_, "slurm_option_set") && look_up(parser.reset_, "slurm_option_reset") &&
      look_up(parser.set_by_env_, "slurm_option_set_by_env") &&
      look_up(parser.create_table_, "slurm_option_table_create") &&
      look_up(parser.destroy_table_, "slurm_option_table_destroy") &&
      look_up(parser.process_plugin_flag_, "spank_process_option") && look_up(parser.free_, "slurm_xfree");
  if (found) return parser;
  static bool was_said = false;
  if (!std::exchange(was_said, true)) {
    say(fmt::format(
        "this plugin has not been checked with Slurm {}, so it neither reads nor changes Slurm's own options",
        release));
  }
  return std::nullopt;
}

std::optional<PortRange> SlurmParser::srun_ports() {
  std::uint16_t* (*get_range)() = nullptr;
  const std::uint16_t* const ends = find() && look_up(get_range, "slurm_get_srun_port_range") ? get_range() : nullptr;
  return ends != nullptr ? std::optional(PortRange{ends[0], ends[1]}) : std::nullopt;
}

bool SlurmParser::is_set(const char* name) const { return is_set_(options_, name); }

bool SlurmParser::is_any_set(std::string_view name) const {
  bool found = false;
  char* next = nullptr;
  char* text = nullptr;
  for (std::size_t position = 0; !found && next_set_(options_, &next, &text, &position);) {
    found = next != nullptr && name == next;
    free_(static_cast<void*>(&next));
    free_(static_cast<void*>(&text));
  }
  return found;
}

std::string SlurmParser::value(const char* name) const {
  char* text = get_(options_, name);
  std::string copy = text != nullptr ? text : "";
  free_(static_cast<void*>(&text));
  return copy;
}

std::map<std::string, int> SlurmParser::option_numbers() const {
  char* short_options = nullptr;
  option* table = create_table_(options_, &short_options);
  std::map<std::string, int> numbers;
  for (const option* entry = table; entry->name != nullptr; ++entry) numbers[entry->name] = entry->val;
  destroy_table_(table);
  free_(static_cast<void*>(&short_options));
  return numbers;
}

slurm::GivenOptions SlurmParser::given(const std::vector<std::string>& names) const {
  const auto numbers = option_numbers();
  slurm::GivenOptions given;
  for (const auto& name : names) {
    if (numbers.contains(name) && is_set(name.c_str())) {
      given[name] = {value(name.c_str()), set_by_env_(options_, numbers.at(name))};
    }
  }
  return given;
}

void SlurmParser::set_plugin_flag(const std::string& name, const std::string& value) const {
  if (process_plugin_flag_(option_numbers().at(name), value.c_str()) != 0) throw failure("Slurm refused --{}", name);
}

void SlurmParser::set(const std::string& name, const std::string& value) const {
  if (set_(options_, name.c_str(), value.empty() ? nullptr : value.c_str(), false) != 0) {
    throw failure("Slurm refused the option --{}={} from the plugin; give a task count, such as --ntasks-per-node",
                  name, quote(value));
  }
}

void SlurmParser::reset(const std::string& name) const { reset_(options_, name.c_str()); }

std::vector<std::string> first_program() {
  const std::string line = read_file("/proc/self/cmdline").value_or("");
  const auto words = split(std::string_view(line).substr(0, line.size() - 1), '\0');  // Each word ends in a null.
  // getopt has stopped at the first word that is not srun's.
  const auto first = words.begin() + std::min<std::ptrdiff_t>(optind, std::ssize(words));
  return {first, std::find(first, words.end(), ":")};
}

}  // namespace dlrun::spank
