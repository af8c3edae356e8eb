// A cluster as scontrol describes it. dlrun is not linked to libslurm, so one build serves every release.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"

namespace dlrun::doctor {

// NAME=VALUE pairs. Slurm ignores the case of names, and so does this.
class Record {
 public:
  static Record from_words(std::string_view line);  // "A=1 B=2"
  static Record from_lines(std::string_view text);  // "A = 1\nB = 2"

  // Empty if it is missing or "(null)".
  std::string operator[](std::string_view name) const;

  // The names in a value such as "n[1-4]" or "/dev/nvidia[0-3]". Throws if it is malformed.
  std::vector<std::string> list(std::string_view name) const;

 private:
  void add(std::string_view pair);

  std::map<std::string, std::string> values_;
};

struct SlurmNode {
  std::string name;
  std::string host_name;
  std::string address;
  int cpus = 0;
  int cores_per_socket = 0;
  int mebibytes = 0;
  int gpus = 0;
  std::string state;  // Such as "IDLE+CLOUD".

  bool is_switched_off() const;
  bool takes_jobs() const;
};

struct Partition {
  std::string name;
  std::vector<std::string> nodes;  // Sorted.
  bool is_default = false;
  bool is_up = false;
  std::string job_defaults;

  bool has(const SlurmNode& node) const;
};

struct SlurmSite {
  Record config;
  std::vector<SlurmNode> nodes;
  std::vector<Partition> partitions;

  const SlurmNode* find(std::string_view name) const;

  // Null on a login node.
  const SlurmNode* own_node(const std::string& host_name, const Environment& environment) const;
};

// From `scontrol show config`, and `scontrol --oneliner show` with `node` and with `partition`.
SlurmSite parse_site(std::string_view config, std::string_view nodes, std::string_view partitions);

// "22.05", from "slurm-wlm 22.05.8".
std::string parse_release(std::string_view version);

// Where this machine has its slurm.conf. Empty where Slurm's commands fetch theirs from the controller.
std::string find_config_directory(const Record& config, const Environment& environment);

// A configuration file's lines without comments, each Include replaced by its files. None if there is no such file.
// Throws if one cannot be read.
struct ConfigLine {
  std::string file;
  std::string text;
};
std::vector<ConfigLine> read_config_lines(const std::string& path);

}  // namespace dlrun::doctor
