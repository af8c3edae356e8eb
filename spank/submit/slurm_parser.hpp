// Slurm's own option parser, through the calls that its cli_filter plugins use. They are in no public header, so
// they are looked up at run time, here alone. A call whose prototype had changed would corrupt srun, so they are used
// only in the releases that spank/CMakeLists.txt lists.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/ports.hpp"
#include "dlrun/slurm/task_count.hpp"

struct option;

namespace dlrun::spank {

// The options of the running srun, sbatch or salloc; of a heterogeneous one, the component parsed last.
class SlurmParser {
 public:
  // Nothing, and a notice, if this release has not been checked or lacks one of the calls.
  static std::optional<SlurmParser> find();

  bool has_option(const std::string& name) const { return option_numbers().contains(name); }
  bool is_set(const char* name) const;
  // For a name that several commands' options share, such as "wait", of which is_set sees only the first.
  bool is_any_set(std::string_view name) const;
  std::string value(const char* name) const;
  slurm::GivenOptions given(const std::vector<std::string>& names) const;

  // An empty value turns a switch on. Throws if Slurm refuses.
  void set(const std::string& name, const std::string& value) const;
  void reset(const std::string& name) const;

  // Makes Slurm send this value of a plugin's flag to the nodes, as if it had been typed.
  void set_plugin_flag(const std::string& name, const std::string& value) const;

  // The site's SrunPortRange, which srun has read already.
  static std::optional<PortRange> srun_ports();

 private:
  // Some calls take an option's number, which changes between releases. getopt's table has it.
  std::map<std::string, int> option_numbers() const;

  void* options_ = nullptr;
  bool (*is_set_)(void*, const char*) = nullptr;
  bool (*next_set_)(void*, char**, char**, std::size_t*) = nullptr;
  char* (*get_)(void*, const char*) = nullptr;
  int (*set_)(void*, const char*, const char*, bool) = nullptr;
  bool (*reset_)(void*, const char*) = nullptr;
  bool (*set_by_env_)(void*, int) = nullptr;
  option* (*create_table_)(void*, char**) = nullptr;
  void (*destroy_table_)(option*) = nullptr;
  int (*process_plugin_flag_)(int, const char*) = nullptr;
  void (*free_)(void*) = nullptr;
};

// The program of srun's first component, and its arguments. Valid only while that component is being reviewed.
std::vector<std::string> first_program();

}  // namespace dlrun::spank
