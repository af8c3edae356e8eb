// Lines the ranks' collectives up by group and number: who waits where, who has not come, and who has called another.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct GroupMember {
  const RankEvidence* rank;
  const GroupRecord* record;
};

// The records of one process group, in the order of their ranks.
struct ProcessGroup {
  std::vector<GroupMember> members;
  const GroupRecord* membership = nullptr;  // One that knows the size, if any does.

  bool may_include(int rank) const;
};

// The results point into `ranks`.
std::vector<ProcessGroup> line_up(const std::vector<RankEvidence>& ranks);

// Null if the record does not reach back so far.
const Collective* find_call(const GroupRecord& record, std::int64_t number);

// "all_reduce number 812", with the group unless it is the default one.
std::string name_call(const GroupRecord& record, std::int64_t number);

struct Mismatch {
  struct Party {
    Collective call;
    std::vector<const RankEvidence*> ranks;
  };

  std::string place;           // "collective number 6"
  std::vector<Party> parties;  // The largest first.
  bool is_current = false;     // A rank has got no further, so it explains a hang or a failure.

  // "all_reduce of 2048 elements", with as much as tells it from the other parties' calls.
  std::string describe(const Party& party) const;
};

// A group's first, and a current one rather than one that the job has got over.
std::optional<Mismatch> find_mismatch(const std::vector<ProcessGroup>& groups);

}  // namespace dlrun
