// The user's runs that have their coordinator, or some of their ranks, on this host.
#pragma once

#include <string>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/probe/probe_client.hpp"

namespace dlrun::inspect {

// With their names and sizes alone.
std::vector<JobEvidence> list_local_runs();

// Through its coordinator, which reaches all its nodes. Without one here, this gives only this host's ranks.
JobEvidence ask_local_run(const std::string& run, Question question);

}  // namespace dlrun::inspect
