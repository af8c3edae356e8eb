// Follows who waits for whom, to the ranks that hold a job up. Where the evidence singles nobody out there is none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/collectives.hpp"
#include "dlrun/diagnosis/evidence.hpp"

namespace dlrun {

struct Suspect {
  enum class Kind { kBehind, kMismatch, kStopped, kExited, kSlow };

  const RankEvidence* rank = nullptr;
  Kind kind = Kind::kBehind;
  std::string text;  // Goes on from "rank 17 on gpu03 ".
  std::string call;  // The collective that it has not reached, if that is known.
};

// A collective that a rank waits in, or gave up on.
struct Wait {
  const GroupRecord* record = nullptr;
  std::int64_t number = 0;
};

// Points into the evidence.
struct Findings {
  std::vector<Suspect> suspects;
  std::vector<Wait> waits;           // For each of the evidence's ranks. The record is null if it waits in none.
  std::optional<Mismatch> mismatch;  // Also one with no majority, which accuses nobody.
  std::int64_t stalled_ms = 0;       // How long the longest wait has lasted, if that is longer than usual.
  bool is_deadlock = false;          // Ranks wait for others that wait elsewhere.
};

// Some rank of a healthy job is always behind. So a wait counts only once it is unusually long, or if `is_stuck`:
// the caller knows from a time-out that the job has stopped.
Findings find_suspects(const JobEvidence& job, bool is_stuck);

// It will call no further collective.
bool has_left(const RankEvidence& rank);

// The one rank that still runs with no trace of its script, where the probes of all the others have worked, or null.
// A script that crashes leaves no last words, and a wrapper that runs on hides the signal.
const RankEvidence* find_vanished_script(const JobEvidence& job);

// The signal that ended its program, also behind a wrapper, or 0.
int fatal_signal(const RankEvidence& rank);

// From its exception if it has one, or else from its output.
Sign sign_of(const RankEvidence& rank);

// A wrapper in Python raises this when its program fails, for whatever reason.
bool is_wrappers_exception(std::string_view exception);

// It has raised an exception that is no answer to a peer's failure.
bool has_own_exception(const RankEvidence& rank);

}  // namespace dlrun
