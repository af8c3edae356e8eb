// The table of --explain. Its columns have fixed widths, so that each node can print its own rows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/job.hpp"
#include "dlrun/job/placement.hpp"

namespace dlrun {

struct PlacedRank {
  Rank rank;
  Placement placement;
};

// One node's share of the table, as whole lines for stderr, with the heading if it holds rank 0. A job of more than
// 32 ranks is folded.
std::string explain_ranks(const Job& job, const std::vector<PlacedRank>& ranks);

}  // namespace dlrun
