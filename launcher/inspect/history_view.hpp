// What dlrun --inspect prints of a job's history: a time line with each allocation and attempt, or the same as JSON.
#pragma once

#include <string>

#include "dlrun/base/json.hpp"
#include "inspect/history.hpp"

namespace dlrun::inspect {

// `is_live` says that the last run was found to be running just now.
std::string show_history(History history, bool is_live);
Json describe_history(History history, bool is_live);

}  // namespace dlrun::inspect
