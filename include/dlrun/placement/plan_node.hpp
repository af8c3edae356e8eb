// The binding plan as functions of values. read_node.hpp gathers the values, once per node.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/placement.hpp"
#include "dlrun/placement/read_node.hpp"

namespace dlrun {

// Plans ranks that all see the same GPUs. With bind=strict it throws where it would fall back.
NodePlacement plan_node(const NodeRequest& request, const NodeFindings& findings, int rank_count);

// The second half of that, for ranks that have their GPUs already.
void place_beside_gpus(const NodeRequest& request, const NodeFindings& findings, NodePlacement& node);

// Throws with bind=strict. Otherwise returns the notice.
std::string fall_back(const Options& options, std::string_view problem, std::string_view remedy);

}  // namespace dlrun
