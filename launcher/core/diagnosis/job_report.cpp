#include "dlrun/diagnosis/job_report.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/stacks.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {
namespace {

using Lines = std::vector<std::string>;

constexpr std::size_t kNamedPlaces = 6;
constexpr std::size_t kNamedSuspects = 3;
constexpr std::size_t kNamedChildren = 2;
constexpr std::size_t kQuotedFrames = 5;

std::string name_ranks(const std::vector<const RankEvidence*>& ranks) {
  return ranks.size() == 1 ? name_rank(*ranks[0]) : counted(ranks.size(), "rank");
}

// Goes on from the name of one rank, or of several.
std::string describe_place(const RankEvidence& rank, const Wait& wait, bool for_one) {
  if (rank.is_stopped) return for_one ? "is stopped" : "are stopped";
  if (wait.record != nullptr && (has_left(rank) || !rank.exception.empty()))
    return "gave up in " + name_call(*wait.record, wait.number);
  if (wait.record != nullptr) {
    return fmt::format("{} in {}{}", for_one ? "waits" : "wait", name_call(*wait.record, wait.number),
                       rank.stack.empty() ? "" : ", at " + name_place(own_frame(rank.stack)));
  }
  if (const Sign sign = sign_of(rank); sign != Sign::kNone) {
    return sign == Sign::kTimedOut ? "timed out waiting for a peer" : "lost a connection";
  }
  if (rank.wait_status) {
    const std::string text = describe_wait_status(*rank.wait_status);
    return !for_one && text.starts_with("was ") ? "were" + text.substr(3) : text;
  }
  if (rank.has_exited) return for_one ? "has exited" : "have exited";
  if (rank.script_has_ended) {
    const std::string ended = for_one ? "has ended its script" : "have ended their scripts";
    return ended + (rank.stack.empty() ? ", but not exited" : ", and " + describe_stack(rank.stack, for_one));
  }
  if (rank.stack.empty()) return for_one ? "runs, and gave no Python stack" : "run, and gave no Python stack";
  return describe_stack(rank.stack, for_one);
}

// Gives the calls that these ranks wait in, too.
Lines describe_others(const JobEvidence& job, const Findings& findings, std::set<std::string>& calls) {
  std::set<const RankEvidence*> suspects;
  for (const Suspect& suspect : findings.suspects) suspects.insert(suspect.rank);
  std::map<std::string, std::vector<const RankEvidence*>> by_place;
  const auto wait_of = [&](const RankEvidence& rank) { return findings.waits.at(&rank - job.ranks.data()); };
  for (const RankEvidence& rank : job.ranks) {
    if (!suspects.contains(&rank)) by_place[describe_place(rank, wait_of(rank), /*for_one=*/false)].push_back(&rank);
  }
  std::vector<std::vector<const RankEvidence*>> places;
  places.reserve(by_place.size());
  for (auto& [text, ranks] : by_place) places.push_back(std::move(ranks));
  std::ranges::sort(places, {}, [](const auto& ranks) { return std::pair(-std::ssize(ranks), ranks[0]->rank); });

  Lines lines;
  for (const auto& ranks : places) {
    const Wait wait = wait_of(*ranks[0]);
    if (wait.record != nullptr) calls.insert(name_call(*wait.record, wait.number));
    if (lines.size() == kNamedPlaces) continue;
    lines.push_back(name_ranks(ranks) + " " + describe_place(*ranks[0], wait, ranks.size() == 1));
  }
  if (places.size() > kNamedPlaces)
    lines.push_back("the rest are in " + counted(places.size() - kNamedPlaces, "other place"));
  return lines;
}

Lines describe_children(const RankEvidence& rank) {
  Lines ended;
  Lines busy;
  for (const ChildProcess& child : rank.children) {
    const std::string name = child.worker >= 0 ? fmt::format("  worker {} (pid {}) ", child.worker, child.pid)
                                               : fmt::format("  its child (pid {}) ", child.pid);
    if (child.wait_status) {
      if (*child.wait_status != 0) ended.push_back(name + describe_wait_status(*child.wait_status));
    } else if (child.is_stopped) {
      ended.push_back(name + "is stopped");
    } else if (child.worker >= 0 && waits_for_loader(rank.stack) && !is_idle_worker(child.stack)) {
      // What matters of a worker is the line of the dataset's that it is stuck on, not the library below it.
      busy.push_back(name + describe_stack(child.stack.empty() ? Stack() : Stack{own_frame(child.stack)}));
    }
  }
  ended.insert(ended.end(), busy.begin(), busy.end());
  ended.resize(std::min(ended.size(), kNamedChildren));
  return ended;
}

Lines describe_suspect(const Suspect& suspect, const std::set<std::string>& calls, bool is_only_one) {
  const RankEvidence& rank = *suspect.rank;
  const bool is_absent = suspect.kind == Suspect::Kind::kBehind && !suspect.call.empty();
  const bool call_was_named = is_absent && calls == std::set{suspect.call};
  std::string line = name_rank(rank) + " " + (call_was_named ? "has not reached it" : suspect.text);
  if (is_absent) {
    line += waits_for_loader(rank.stack) ? ": it waits for its data loader" : ": it " + describe_stack(rank.stack);
  } else if (suspect.kind == Suspect::Kind::kMismatch && !rank.stack.empty() && rank.exception.empty()) {
    // A rank with an exception is left out: its stack shows only Python's clean-up.
    line += "; it is at " + name_place(own_frame(rank.stack));
  }
  if (rank.holds_gil) line += ", and holds the GIL";
  Lines lines = describe_children(rank);
  if (lines.empty() && is_only_one && suspect.kind == Suspect::Kind::kBehind) {
    for (const StackFrame& frame : rank.stack) {
      if (lines.size() == kQuotedFrames) break;
      lines.push_back(printable(fmt::format("  | {:.200}:{} in {:.100}", frame.file, frame.line, frame.function)));
    }
  }
  lines.insert(lines.begin(), line);
  return lines;
}

std::string describe_parties(const Mismatch& mismatch) {
  Lines parts;
  for (const Mismatch::Party& party : mismatch.parties) {
    if (parts.size() < kNamedSuspects) parts.push_back(name_ranks(party.ranks) + " called " + mismatch.describe(party));
  }
  return fmt::format("the ranks disagree about {}: {}", mismatch.place, join(parts, ", and "));
}

}  // namespace

std::string name_rank(const RankEvidence& rank) {
  return fmt::format("rank {} on {}", rank.rank, printable(rank.host, 100));
}

std::vector<std::string> describe_job(const JobEvidence& job, const Findings& findings) {
  std::set<std::string> calls;
  Lines lines = describe_others(job, findings, calls);
  if (!job.silent_hosts.empty()) {
    lines.insert(lines.begin(), fmt::format("dlrun on {} does not answer", printable(name_hosts(job.silent_hosts))));
  }
  const auto& suspects = findings.suspects;
  if (findings.mismatch && suspects.empty()) lines.push_back(describe_parties(*findings.mismatch));
  if (suspects.size() > kNamedSuspects) {
    std::vector<std::string> hosts;
    hosts.reserve(suspects.size());
    for (const Suspect& suspect : suspects) hosts.push_back(suspect.rank->host);
    lines.push_back(fmt::format("{} on {} hold the job up; the first {} are:", counted(suspects.size(), "rank"),
                                printable(name_hosts(hosts)), kNamedSuspects));
  }
  for (std::size_t i = 0; i < std::min(suspects.size(), kNamedSuspects); ++i) {
    const Lines more = describe_suspect(suspects[i], calls, suspects.size() == 1);
    lines.insert(lines.end(), more.begin(), more.end());
  }
  return lines;
}

std::string describe_lack_of_suspects(const JobEvidence& job, const Findings& findings) {
  std::string text = "the evidence singles out no rank";
  if (findings.is_deadlock) return text + ": they wait for each other in different groups";
  const auto waits = [](const Wait& wait) { return wait.record != nullptr; };
  if (!findings.mismatch && std::ssize(job.ranks) >= job.world_size && std::ranges::all_of(findings.waits, waits)) {
    return text + ": every one of them has reached its collective, so look at the network and the GPUs";
  }
  return text;
}

std::optional<std::string> warn_of_training_alone(const JobEvidence& job) {
  if (std::ranges::count(job.ranks, true, &RankEvidence::trains_alone) < 2) return std::nullopt;
  return "warning: several ranks have made an optimizer but use no process group, so each trains a model of its "
         "own; check that the script calls init_process_group, and that torch.cuda.is_available() on the nodes";
}

std::optional<std::string> warn_of_early_exit(const JobEvidence& job) {
  const Findings findings = find_suspects(job, /*is_stuck=*/false);
  for (const Suspect& suspect : findings.suspects) {
    if (suspect.kind != Suspect::Kind::kExited || suspect.call.empty() || findings.stalled_ms == 0) continue;
    return fmt::format("warning: {} {}, in which other ranks wait for it", name_rank(*suspect.rank), suspect.text);
  }
  return std::nullopt;
}

std::optional<std::string> warn_of_mismatch(const JobEvidence& job) {
  const Findings findings = find_suspects(job, /*is_stuck=*/false);
  if (!findings.mismatch) return std::nullopt;
  if (findings.suspects.empty()) return "warning: " + describe_parties(*findings.mismatch);
  return fmt::format("warning: {} {}, so its result may be wrong", name_rank(*findings.suspects[0].rank),
                     findings.suspects[0].text);
}

}  // namespace dlrun
