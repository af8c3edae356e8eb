// Collects what can be learnt about the ranks on this host, from their journal, their probes and /proc. The agent, a
// plain run's report and dlrun --inspect all come here. It runs as the job's user, and blocks.
#pragma once

#include <vector>

#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/probe/journal.hpp"
#include "dlrun/probe/probe_client.hpp"

namespace dlrun {

// Each journal gives the evidence of one run.
std::vector<JobEvidence> collect_evidence(std::vector<Journal> journals, Question question);
JobEvidence collect_evidence(Journal journal, Question question);

// Of the ranks whose exits it has noted. This asks no process.
JobEvidence read_exits(const Journal& journal);

// Puts the nodes' shares of each run together, with the ranks in order.
std::vector<JobEvidence> merge_runs(std::vector<JobEvidence> shares);

}  // namespace dlrun
