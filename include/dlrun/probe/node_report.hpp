// What a node of a plain run tells srun when a rank has ended, and srun's reply. slurmstepd waits for that before it
// announces the exit, so no other rank is stopped until the evidence has been collected.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct NodeReport {
  std::optional<int> failed_rank;
  JobEvidence node;  // After a failure, of all its ranks. Otherwise only of those that have ended.
};

struct SrunsReply {
  std::optional<int> culprit;
  std::string line;  // About the culprit.
};

// On the wire, a report follows the step's token.
std::string encode(const NodeReport& report);
std::string encode(const SrunsReply& reply);
NodeReport decode_node_report(std::string_view record);
SrunsReply decode_sruns_reply(std::string_view record);

}  // namespace dlrun
