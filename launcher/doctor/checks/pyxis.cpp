// Whether ranks can start in pyxis's containers, at a site that has it.
#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "doctor/checks/checks.hpp"
#include "doctor/plugin_file.hpp"

namespace dlrun::doctor {
namespace {

// Slurm names a plugin's options after the name inside its file, and that is how we find the user's.
bool names_pyxis(const ConfigLine& line) {
  const auto words = split_words(line.text);
  if (words.size() < 2 || !is_among_words(words[0], "optional required")) return false;
  const auto identity = identify_plugin(read_file(std::string(words[1]), 1 << 30).value_or(""));
  return identity ? identity->name == "pyxis" : base_name(words[1]) == "spank_pyxis.so";
}

}  // namespace

Findings check_pyxis(const std::vector<ConfigLine>& plugstack, const Environment& environment, bool runs_tasks) {
  const auto pyxis = std::ranges::find_if(plugstack, names_pyxis);
  if (pyxis == plugstack.end()) return {};
  Findings findings{ok(fmt::format("{} loads pyxis, which may come before our plugin or after it", pyxis->file))};
  if (!runs_tasks) return findings;
  if (!is_on_path("enroot", environment)) {
    findings.push_back(warning("pyxis needs enroot, which is not on this node's PATH", "install enroot on each node"));
  }
  if (trim(file_text("/proc/sys/user/max_user_namespaces")) == "0") {
    findings.push_back(warning("this node allows no user namespaces, so enroot cannot start a container",
                               "raise the sysctl user.max_user_namespaces"));
  }
  return findings;
}

}  // namespace dlrun::doctor
