#include "doctor/plugin.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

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

// Of the file and the directories above it. In a sticky directory, others cannot replace root's files.
std::string first_open_to_others(const std::string& file) {
  std::error_code ignored;
  for (auto path = std::filesystem::canonical(file, ignored); path.has_relative_path(); path = path.parent_path()) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) continue;
    const bool is_sticky = S_ISDIR(status.st_mode) && (status.st_mode & S_ISVTX) != 0;
    if (status.st_uid != 0 || (!is_sticky && (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)) return path;
  }
  return "";
}

void read_plugin(PluginEntry& entry) {
  const auto bytes = read_file(entry.path, 1 << 30);
  if (!bytes) {
    entry.read_error = std::strerror(errno);
    return;
  }
  entry.identity = identify_plugin(*bytes);
  entry.open_to_others = first_open_to_others(entry.path);
  if (entry.open_to_others.empty()) entry.open_to_others = first_open_to_others(entry.listed_in);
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
    return {warning(
        fmt::format("{} does not name the plugin, so only dlrun itself works", plugstack_path),
        "install it on login and compute nodes, and add the line: optional /PATH/TO/spank_dl.so dlrun=/PATH/TO/dlrun")};
  }
  Findings findings;
  for (const PluginEntry& entry : entries) {
    findings.push_back(check_file(entry, release));
    if (entry.open_to_others.empty()) continue;
    findings.push_back(
        warning(fmt::format("root runs {}, but others can change it through {}", entry.path, entry.open_to_others),
                fmt::format("install it elsewhere, or: chown root {0} && chmod go-w {0}", entry.open_to_others)));
  }
  if (entries.size() > 1) {
    findings.push_back(
        fault(fmt::format("the plugin is named twice, in {} and in {}", entries[0].listed_in, entries[1].listed_in),
              "delete one of the lines"));
  }
  return findings;
}

}  // namespace dlrun::doctor
