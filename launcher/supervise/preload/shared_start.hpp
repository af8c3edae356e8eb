// What the ranks of a node have in common, and so what one import can do for them all.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "supervise/preload/import_process.hpp"

namespace dlrun {

// Through which a Python below a wrapper finds its agent, as "SOCKET RANK".
inline constexpr const char* kPreloadCallVariable = "DL_PRELOAD_CALL";

// The variables that differ between the ranks.
std::set<std::string> find_own_variables(const std::vector<RankProcess>& ranks);

// The importing process is bound like `rank`, so that thread pools get the right size.
Import import_for(const RankProcess& rank, std::set<std::string> own_variables);

// Why a rank with this environment cannot be forked from a process on other CPUs, if so.
std::optional<std::string> find_thread_binding(const Environment& environment);

// Throws if Python's flags keep it from loading our hook.
void check_interpreter(const std::vector<std::string>& argv, const Options& options);

}  // namespace dlrun
