#include "dlrun/diagnosis/suspects.hpp"

#include <algorithm>
#include <csignal>
#include <map>
#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/signs.hpp"
#include "dlrun/diagnosis/stacks.hpp"

namespace dlrun {
namespace {

using Kind = Suspect::Kind;

constexpr std::int64_t kShortestLongWaitMs = 2000;

bool has_failed(const RankEvidence& rank) { return rank.wait_status.value_or(0) != 0; }

std::string describe_exit(const RankEvidence& rank) {
  if (!rank.has_exited) return "had ended its script";
  if (!rank.wait_status) return "has exited";
  return has_failed(rank) ? describe_wait_status(*rank.wait_status) : "had exited with code 0";
}

bool is_long(const GroupRecord& record) {
  return record.age_ms >= kShortestLongWaitMs && record.age_ms / 2 >= record.usual_pause_ms;
}

const GroupRecord* latest_group(const RankEvidence& rank) {
  const GroupRecord* latest = nullptr;
  for (const GroupRecord& record : rank.groups) {
    if (record.queued > 0 && (latest == nullptr || record.age_ms < latest->age_ms)) latest = &record;
  }
  return latest;
}

class Inquiry {
 public:
  Inquiry(const JobEvidence& job, bool is_stuck) : job_(job), is_stuck_(is_stuck), groups_(line_up(job.ranks)) {
    findings_.waits.resize(job.ranks.size());
    is_victim_.reserve(job.ranks.size());
    for (const RankEvidence& rank : job.ranks) {
      is_victim_.push_back(sign_of(rank) != Sign::kNone);
      if (rank.groups.empty()) unrecorded_.push_back(&rank);
    }
    for (const ProcessGroup& group : groups_) find_waits(group);
  }

  // The stronger evidence comes first, and the first that names anybody ends the search.
  Findings conclude() && {
    const auto is_open = [this] { return findings_.suspects.empty() && !findings_.mismatch; };
    auto mismatch = find_mismatch(groups_);
    suspect_halted_ranks();
    if (is_open() && mismatch && mismatch->is_current) suspect_minority(*mismatch);
    if (is_open()) suspect_absent_ranks();
    if (is_open() && (is_stuck_ || findings_.stalled_ms > 0)) suspect_by_stacks();
    if (is_open() && mismatch && !is_stuck_) suspect_minority(*mismatch);
    findings_.is_deadlock &= is_open();
    return std::move(findings_);
  }

 private:
  std::size_t index_of(const RankEvidence& rank) const { return &rank - job_.ranks.data(); }

  // The recorder takes a collective that has failed for finished. So a rank also waits in its latest one if it has
  // said that it gave up, or if the job has broken down and a member has not reached that one.
  void find_waits(const ProcessGroup& group) {
    std::int64_t least = INT64_MAX;
    std::int64_t most = 0;
    for (const auto& [rank, record] : group.members) {
      least = std::min(least, record->queued);
      most = std::max(most, record->queued);
    }
    const bool lacks_records = group.membership != nullptr && group.membership->size > std::ssize(group.members);
    for (const auto& [rank, record] : group.members) {
      const bool is_pending = record->finished < record->queued;
      const bool is_ahead = least < record->queued && (is_stuck_ || has_failed(*rank));
      const bool gave_up = (is_victim_[index_of(*rank)] || is_ahead) && record == latest_group(*rank);
      const bool may_be_ahead =
          least < record->queued || (lacks_records && record->queued == most && record == latest_group(*rank));
      if (may_be_ahead && has_left(*rank) && !has_failed(*rank)) may_have_given_up_.insert(rank);
      if (!is_pending && !gave_up) continue;
      Wait& wait = findings_.waits[index_of(*rank)];
      if (wait.record == nullptr || wait.record->age_ms < record->age_ms) {
        wait = {record, std::min(record->finished + 1, record->queued)};
      }
      if (is_long(*record)) findings_.stalled_ms = std::max(findings_.stalled_ms, record->age_ms);
    }
  }

  bool is_waiting(const RankEvidence& rank) const {
    return findings_.waits[index_of(rank)].record != nullptr || is_victim_[index_of(rank)] || rank.calls_wait ||
           waits_for_peer(rank.stack);
  }

  // A rank that has died with no last words, as in NCCL's abort, may well have been waiting.
  bool is_known_not_to_wait(const RankEvidence& rank) const {
    if (is_waiting(rank) || may_have_given_up_.contains(&rank)) return false;
    if (has_left(rank) && !rank.groups.empty()) return true;
    return rank.has_exited ? !has_failed(rank) : !rank.stack.empty();
  }

  void suspect_halted_ranks() {
    const auto runs = [](const RankEvidence& rank) { return !rank.is_stopped && !rank.has_exited; };
    // If all are stopped, the job is suspended.
    const bool some_went_on = is_stuck_ || std::ranges::any_of(job_.ranks, runs);
    for (const RankEvidence& rank : job_.ranks) {
      if (has_own_exception(rank)) {
        const std::string_view last = last_lines(rank.exception, 1).at(0);
        findings_.suspects.push_back({&rank, Kind::kExited, "has raised " + printable(last, 200)});
      } else if (rank.is_stopped && some_went_on) {
        findings_.suspects.push_back({&rank, Kind::kStopped, "is stopped, by a signal or a debugger"});
      } else if (rank.in_debugger) {
        findings_.suspects.push_back({&rank, Kind::kStopped, "is in a debugger"});
      }
    }
  }

  void suspect_minority(Mismatch& found) {
    const Mismatch& mismatch = findings_.mismatch.emplace(std::move(found));
    const auto& parties = mismatch.parties;
    if (parties[0].ranks.size() == parties.at(1).ranks.size()) return;
    for (auto party = parties.begin() + 1; party != parties.end(); ++party) {
      const std::string text =
          fmt::format("called {} as {}, where {} called {}", mismatch.describe(*party), mismatch.place,
                      counted(parties[0].ranks.size(), "rank"), mismatch.describe(parties[0]));
      for (const RankEvidence* rank : party->ranks) findings_.suspects.push_back({rank, Kind::kMismatch, text});
    }
  }

  struct Absences {
    std::map<const RankEvidence*, std::string> recorded;  // With the call that each has not reached.
    std::map<const RankEvidence*, std::string> inferred;
  };

  void find_absences(const ProcessGroup& group, Absences& absences) {
    Wait foremost;
    bool is_overdue = is_stuck_;
    for (const auto& [rank, record] : group.members) {
      const Wait& wait = findings_.waits[index_of(*rank)];
      if (wait.record != record) continue;
      if (wait.number > foremost.number) foremost = wait;
      is_overdue |= is_long(*record);
    }
    if (foremost.record == nullptr) return;
    const std::string call = name_call(*foremost.record, foremost.number);
    for (const auto& [rank, record] : group.members) {
      if (record->queued >= foremost.number || !(is_overdue || has_left(*rank))) continue;
      const GroupRecord* latest = latest_group(*rank);
      const bool is_busy_elsewhere = latest != nullptr && latest->age_ms < kShortestLongWaitMs;
      if (is_busy_elsewhere && !is_stuck_ && !has_left(*rank)) continue;
      if (is_known_not_to_wait(*rank)) absences.recorded.emplace(rank, call);
      const GroupRecord* own_wait = findings_.waits[index_of(*rank)].record;
      findings_.is_deadlock |= is_overdue && own_wait != nullptr && own_wait != record;
    }
    if (group.membership == nullptr || group.membership->size == std::ssize(group.members)) return;
    for (const RankEvidence* rank : unrecorded_) {
      if (!group.may_include(rank->rank) || !is_known_not_to_wait(*rank)) continue;
      if (is_overdue || rank->has_exited) absences.inferred.emplace(rank, call);
    }
  }

  // Each chain of waits ends at a rank that is absent from some collective and waits in none.
  void suspect_absent_ranks() {
    Absences absences;
    for (const ProcessGroup& group : groups_) find_absences(group, absences);
    // Many ranks with no record say more about our probes than about the job.
    if (absences.recorded.empty() && 2 * absences.inferred.size() <= job_.ranks.size()) {
      absences.recorded = std::move(absences.inferred);
    }
    for (const auto& [rank, call] : absences.recorded) {
      const std::string text = has_left(*rank) ? describe_exit(*rank) + " before " : "has not reached ";
      findings_.suspects.push_back({rank, has_left(*rank) ? Kind::kExited : Kind::kBehind, text + call, call});
    }
  }

  // For waits that no recorder sees: a receive, the first rendezvous, and other frameworks. This takes all the ranks.
  void suspect_by_stacks() {
    if (std::ssize(job_.ranks) < std::max(job_.world_size, 2)) return;
    std::map<std::pair<bool, Stack>, std::vector<const RankEvidence*>> by_place;
    std::size_t waiting = 0;
    for (const RankEvidence& rank : job_.ranks) {
      if (is_waiting(rank) || (is_stuck_ && has_failed(rank)) || fatal_signal(rank) == SIGABRT) {
        ++waiting;
      } else {
        by_place[{rank.has_exited, rank.stack}].push_back(&rank);
      }
    }
    // Where nobody is seen to wait, two or more ranks in one place stand in for those that do.
    const auto size = [](const auto& entry) { return entry.second.size(); };
    if (waiting == 0 && by_place.size() == 2) {
      const auto most = std::ranges::max_element(by_place, {}, size);
      if (!most->first.first && size(*most) > 1) waiting = by_place.extract(most).mapped().size();
    }
    if (waiting + 1 != job_.ranks.size()) return;
    const RankEvidence& odd = *by_place.begin()->second.at(0);
    if (odd.has_exited) {
      findings_.suspects.push_back({&odd, Kind::kExited, describe_exit(odd) + " while the others went on"});
    } else if (!odd.stack.empty()) {
      findings_.suspects.push_back({&odd, Kind::kBehind, describe_stack(odd.stack)});
    }
  }

  const JobEvidence& job_;
  bool is_stuck_;
  std::vector<ProcessGroup> groups_;
  std::vector<bool> is_victim_;
  std::vector<const RankEvidence*> unrecorded_;
  // They left with no failure to show, but perhaps ahead of a peer. So they may have caught that collective's error.
  std::set<const RankEvidence*> may_have_given_up_;
  Findings findings_;
};

}  // namespace

bool is_wrappers_exception(std::string_view exception) {
  return exception.find("subprocess.CalledProcessError") != std::string_view::npos;
}

Findings find_suspects(const JobEvidence& job, bool is_stuck) { return Inquiry(job, is_stuck).conclude(); }

bool has_left(const RankEvidence& rank) { return rank.has_exited || rank.script_has_ended; }

const RankEvidence* find_vanished_script(const JobEvidence& job) {
  if (job.world_size < 2 || std::ranges::count_if(job.ranks, &RankEvidence::has_met) != job.world_size - 1) {
    return nullptr;
  }
  const auto rank = std::ranges::find(job.ranks, false, &RankEvidence::has_met);
  if (rank == job.ranks.end() || rank->has_exited || rank->is_stopped) return nullptr;
  const bool was_asked = rank->pid != 0;
  return was_asked && rank->stack.empty() && sign_of(*rank) == Sign::kNone ? &*rank : nullptr;
}

// A shell adds 128 to it. A wrapper in Python passes its negative on as the exit code, or raises an error that names
// it.
int fatal_signal(const RankEvidence& rank) {
  const int code = exit_code_of_wait_status(rank.wait_status.value_or(0));
  if (code == 0) return 0;
  for (const int signal : {SIGABRT, SIGBUS, SIGKILL, SIGSEGV}) {
    const bool is_named = rank.exception.find("died with <Signals." + signal_name(signal)) != std::string::npos;
    if (code == 256 - signal || (is_named && !rank.has_met)) return signal;
  }
  return std::max(code - 128, 0);
}

Sign sign_of(const RankEvidence& rank) {
  if (rank.exception.empty() || is_wrappers_exception(rank.exception)) return rank.sign;
  return find_sign(rank.exception);
}

bool has_own_exception(const RankEvidence& rank) {
  return !last_lines(rank.exception, 1).empty() && sign_of(rank) == Sign::kNone &&
         (rank.has_met || !is_wrappers_exception(rank.exception));
}

}  // namespace dlrun
