#include "doctor/plugin.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "dlrun/error.hpp"
#include "dlrun/text.hpp"

namespace dlrun::doctor {
namespace {

constexpr std::string_view kPluginName = "dl";
constexpr std::string_view kPathSetting = "dlrun=";

std::string locate(std::string_view name, const std::string& plugin_dirs) {
  for (const auto directory : split(name.starts_with('/') ? "" : std::string_view(plugin_dirs), ':')) {
    std::string path = fmt::format("{}/{}", directory, name);
    if (::access(path.c_str(), F_OK) == 0) return path;
  }
  return std::string(name);
}

void read_plugin(PluginEntry& entry) {
  struct stat status {};
  const auto bytes = ::stat(entry.path.c_str(), &status) == 0 ? read_file(entry.path, 1 << 30) : std::nullopt;
  if (!bytes) {
    entry.read_error = std::strerror(errno);
    return;
  }
  entry.identity = identify_plugin(*bytes);
  entry.only_root_may_write = status.st_uid == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

Finding check_file(const PluginEntry& entry, const std::string& release) {
  const char* const effect =
      entry.is_required ? "it is required, so every srun and step here fails" : "Slurm goes on without it";
  const std::string rebuild = fmt::format("install the plugin that was built for Slurm {} at that path", release);
  if (!entry.read_error.empty()) {
    return fault(fmt::format("{} names {}, which cannot be read ({}); {}", entry.listed_in, entry.path,
                             entry.read_error, effect),
                 rebuild + ", readable by all");
  }
  if (!entry.identity) return fault(fmt::format("{} is not a Slurm plugin; {}", entry.path, effect), rebuild);
  if (entry.identity->release != release) {
    return fault(fmt::format("{} was built for Slurm {}, but this is {}; {}", entry.path, entry.identity->release,
                             release, effect),
                 rebuild);
  }
  return ok(fmt::format("{} was built for this Slurm, {}", entry.path, release));
}

}  // namespace

std::vector<PluginEntry> find_plugin_entries(const std::vector<ConfigLine>& plugstack, const std::string& plugin_dirs) {
  std::vector<PluginEntry> entries;
  for (const ConfigLine& line : plugstack) {
    const auto words = split_words(line.text);
    if (words.size() < 2 || (words[0] != "optional" && words[0] != "required")) continue;
    PluginEntry entry{.listed_in = line.file, .is_required = words[0] == "required"};
    entry.path = locate(words[1], plugin_dirs);
    read_plugin(entry);
    if (entry.identity ? entry.identity->name != kPluginName : !base_name(entry.path).starts_with("spank_dl")) continue;
    for (std::size_t i = 2; i < words.size(); ++i) {
      if (words[i].starts_with(kPathSetting)) {
        entry.dlrun = words[i].substr(kPathSetting.size());
      } else {
        entry.settings.emplace_back(words[i]);
      }
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

Findings check_plugin_entries(const std::vector<PluginEntry>& entries, const std::string& plugstack_path,
                              const std::string& release) {
  if (entries.empty()) {
    return {warning(fmt::format("{} does not name the plugin, so only dlrun itself works", plugstack_path),
                    "install it on login and compute nodes, and add the line: optional /PATH/TO/spank_dl.so")};
  }
  Findings findings;
  for (const PluginEntry& entry : entries) {
    findings.push_back(check_file(entry, release));
    if (entry.only_root_may_write) continue;
    findings.push_back(warning(fmt::format("root runs {}, but others can change it", entry.path),
                               fmt::format("chown root {0} && chmod go-w {0}", entry.path)));
  }
  if (entries.size() > 1) {
    findings.push_back(
        fault(fmt::format("the plugin is named twice, in {} and in {}", entries[0].listed_in, entries[1].listed_in),
              "delete one of the lines"));
  }
  return findings;
}

}  // namespace dlrun::doctor
