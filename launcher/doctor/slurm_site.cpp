#include "doctor/slurm_site.hpp"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/slurm/task_count.hpp"

namespace dlrun::doctor {
namespace {

bool has_any(const std::string& state, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return state.find(word) != std::string::npos; });
}

std::string directory_of(const std::string& path) {
  const auto slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

std::vector<std::string> matching_files(const std::string& pattern) {
  glob_t found{};
  ::glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> files(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  return files;
}

void read_lines(const std::string& path, std::vector<std::string> includers, std::vector<ConfigLine>& lines) {
  if (includers.size() > 16 || std::ranges::count(includers, path) > 0) throw failure("{} includes itself", path);
  includers.push_back(path);
  const auto text = read_file(path, 16 << 20);
  if (!text && errno == ENOENT) return;
  if (!text) throw system_failure("read " + path);
  std::string whole;
  for (const auto line : split(*text, '\n')) {
    whole += trim(line.substr(0, line.find('#')));
    if (whole.ends_with('\\')) {
      whole.back() = ' ';
      continue;
    }
    const auto words = split_words(whole);
    if (words.size() > 1 && lower_case(words[0]) == "include") {
      const std::string base = words[1].starts_with('/') ? "" : directory_of(path) + "/";
      for (const auto& file : matching_files(base + std::string(words[1]))) read_lines(file, includers, lines);
    } else if (!words.empty()) {
      lines.push_back({path, whole});
    }
    whole.clear();
  }
}

}  // namespace

// The first of a name counts: free text, such as a node's Reason, comes last.
void Record::add(std::string_view pair) {
  const auto equals = pair.find('=');
  if (equals == std::string_view::npos) return;
  std::string_view value = trim(pair.substr(equals + 1));
  if (value.size() > 1 && value.starts_with('"') && value.ends_with('"')) value = value.substr(1, value.size() - 2);
  values_.try_emplace(lower_case(trim(pair.substr(0, equals))), value == "(null)" ? "" : value);
}

Record Record::from_words(std::string_view line) {
  Record record;
  for (const auto word : split_words(line)) record.add(word);
  return record;
}

Record Record::from_lines(std::string_view text) {
  Record record;
  for (const auto line : split(text, '\n')) record.add(line);
  return record;
}

std::string Record::operator[](std::string_view name) const {
  const auto found = values_.find(lower_case(name));
  return found == values_.end() ? "" : found->second;
}

std::vector<std::string> Record::list(std::string_view name) const {
  const std::string value = (*this)[name];
  return value.empty() ? std::vector<std::string>() : expand_hosts(value);
}

bool SlurmNode::is_switched_off() const { return has_any(state, {"POWER", "FUTURE"}); }

bool SlurmNode::takes_jobs() const {
  return has_any(state, {"IDLE", "MIXED", "COMPLETING"}) && !is_switched_off() &&
         !has_any(state, {"DOWN", "DRAIN", "FAIL", "INVALID", "MAINT", "NOT_RESPONDING", "REBOOT", "RESERVED"});
}

bool Partition::has(const SlurmNode& node) const { return std::ranges::binary_search(nodes, node.name); }

const SlurmNode* SlurmSite::find(std::string_view name) const {
  const auto found = std::ranges::find(nodes, name, &SlurmNode::name);
  return found == nodes.end() ? nullptr : &*found;
}

const SlurmNode* SlurmSite::own_node(const std::string& host_name, const Environment& environment) const {
  const auto is_here = [&](const SlurmNode& node) {
    return node.host_name == host_name || node.host_name == host_name.substr(0, host_name.find('.'));
  };
  if (const SlurmNode* named = find(lookup(environment, "SLURMD_NODENAME").value_or(""))) return named;
  const auto found = std::ranges::find_if(nodes, is_here);
  return found == nodes.end() ? nullptr : &*found;
}

SlurmSite parse_site(std::string_view config, std::string_view nodes, std::string_view partitions) {
  SlurmSite site{.config = Record::from_lines(config)};
  for (const auto line : split(nodes, '\n')) {
    if (!line.starts_with("NodeName=")) continue;
    const Record node = Record::from_words(line);
    const auto text = [&](const char* name, const char* otherwise) {
      return node[name].empty() ? node[otherwise] : node[name];
    };
    site.nodes.push_back({.name = node["NodeName"],
                          .host_name = text("NodeHostName", "NodeName"),
                          .address = text("NodeAddr", "NodeName"),
                          .cpus = parse_number(text("CPUEfctv", "CPUTot")).value_or(0),
                          .cores_per_socket = parse_number(node["CoresPerSocket"]).value_or(0),
                          .mebibytes = parse_number(node["RealMemory"]).value_or(0),
                          .gpus = slurm::count_gpus(node["Gres"]),
                          .state = node["State"]});
  }
  for (const auto line : split(partitions, '\n')) {
    if (!line.starts_with("PartitionName=")) continue;
    const Record partition = Record::from_words(line);
    site.partitions.push_back({.name = partition["PartitionName"],
                               .nodes = partition.list("Nodes"),
                               .is_default = partition["Default"] == "YES",
                               .is_up = partition["State"] == "UP",
                               .job_defaults = partition["JobDefaults"]});
    std::ranges::sort(site.partitions.back().nodes);
  }
  return site;
}

std::string parse_release(std::string_view version) {
  const auto words = split_words(version);
  const auto parts = split(words.empty() ? "" : words.back(), '.');
  return parts.size() < 2 ? "" : fmt::format("{}.{}", parts[0], parts[1]);
}

// The controller's path stands in for the one that was compiled into this machine's commands.
std::string find_config_directory(const Record& config, const Environment& environment) {
  for (const std::string& file : {lookup(environment, "SLURM_CONF").value_or(""), config["SLURM_CONF"],
                                  std::string("/etc/slurm/slurm.conf"), std::string("/run/slurm/conf/slurm.conf")}) {
    if (::access(file.c_str(), F_OK) == 0) return directory_of(file);
  }
  return "";
}

std::vector<ConfigLine> read_config_lines(const std::string& path) {
  std::vector<ConfigLine> lines;
  read_lines(path, {}, lines);
  return lines;
}

}  // namespace dlrun::doctor
