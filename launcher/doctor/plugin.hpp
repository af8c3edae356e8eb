// Whether this machine's Slurm will load the plugin.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "doctor/finding.hpp"
#include "doctor/plugin_file.hpp"
#include "doctor/slurm_site.hpp"

namespace dlrun::doctor {

// A line of plugstack.conf that names our plugin.
struct PluginEntry {
  std::string listed_in;
  bool is_required = false;
  std::string path;
  std::vector<std::string> settings;
  std::string dlrun;       // The setting of that name, which `settings` lacks.
  std::string read_error;  // Empty if the file could be read.
  std::optional<PluginIdentity> identity;
  std::string open_to_others;  // A file or directory through which someone but root could change what root runs.
};

// Opens each plugin that `plugstack` names, since ours may have any file name.
std::vector<PluginEntry> find_plugin_entries(const std::vector<ConfigLine>& plugstack, const std::string& plugin_dirs);

Findings check_plugin_entries(const std::vector<PluginEntry>& entries, const std::string& plugstack_path,
                              const std::string& release);

}  // namespace dlrun::doctor
