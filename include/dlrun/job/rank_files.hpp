// The paths of the files that a rank is told about.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// For Rank::error_file, where a run has no log directory.
std::string temporary_error_file(const Environment& environment, std::string_view run_name, int rank);

// An agent's private directory, as a pattern for mkdtemp. It holds the heartbeat file.
std::string heartbeat_directory_pattern(const Environment& environment);
bool is_heartbeat_directory_name(std::string_view name);
std::string heartbeat_file(const std::string& directory);

// For the cache-dir option: the user's own directory on a node, for what GPU compilers would keep in the home. It is
// the same in every job, and empty without the option.
std::string cache_directory(const Options& options);

// Makes that directory. Returns a notice if it cannot, or if someone else could plant code there; the ranks must then
// do without it.
std::optional<std::string> prepare_cache_directory(const Options& options, const std::string& host);

// None for an empty directory name.
Environment cache_variables(const std::string& directory);

// Two files in memory. A rank inherits their descriptors, and behind a wrapper that closes those it reaches them
// through the process that holds them.
struct ProbeFiles {
  int holder = 0;
  int archive = -1;  // Our Python modules. -1 if the run needs none.
  int journal = -1;  // See probe/journal.hpp. -1 if the probe is off.
  std::uint64_t journal_inode = 0;
};

// Where Python finds the archive, as on PYTHONPATH.
std::string archive_path(const ProbeFiles& files);

// What follows `python` to run main() of one of the archive's modules. It works where a wrapper drops PYTHONPATH.
std::vector<std::string> run_from_archive(std::string_view module, const ProbeFiles& files);

// Their descriptors are the first free ones from here on, out of the way of those that scripts choose.
inline constexpr int kFirstProbeDescriptor = 900;

}  // namespace dlrun
