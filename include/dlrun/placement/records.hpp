// Findings and placements as bytes, to cross from one process to another.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/job/placement.hpp"
#include "dlrun/placement/read_node.hpp"

namespace dlrun {

std::string encode(const NodeFindings& findings);
std::string encode(const Placement& placement);
std::string encode(const NodePlacement& node);
NodeFindings decode_findings(std::string_view record);
Placement decode_placement(std::string_view record);
NodePlacement decode_node_placement(std::string_view record);

}  // namespace dlrun
