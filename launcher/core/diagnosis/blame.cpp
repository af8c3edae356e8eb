#include "dlrun/diagnosis/blame.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/job_report.hpp"
#include "dlrun/diagnosis/signs.hpp"
#include "dlrun/diagnosis/stacks.hpp"
#include "dlrun/diagnosis/suspects.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kQuotedLines = 15;
constexpr std::size_t kQuotedLinesOfVictim = 3;
constexpr std::size_t kQuotedWidth = 300;
constexpr std::size_t kLinesWithSign = 8;

int signal_of(const RankExit& ended) { return fatal_signal(ended.last_words); }

// No library answers the loss of a peer in these ways, whatever it has logged before.
bool crashed(const RankExit& ended) {
  const int signal = signal_of(ended);
  return !ended.after_stop && (signal == SIGKILL || signal == SIGSEGV || signal == SIGBUS);
}

// Where the probe has left no exception, the output stands in for it.
void read_last_errors(RankExit& ended) {
  RankEvidence& words = ended.last_words;
  words.wait_status = ended.wait_status;
  if (ended.wait_status == 0) {
    // A wrapper may hide its script's exit code. A script that gave up on a peer is a victim all the same.
    words.sign = words.has_met ? find_sign(words.exception) : Sign::kNone;
    words.exception.clear();
    return;
  }
  // A training process that has left its last words would have told us of that error, had it been its own.
  const std::string_view printed = final_traceback(ended.last_errors);
  if (words.exception.empty() && !(words.has_met && is_wrappers_exception(printed))) words.exception = printed;
  for (const auto line : last_lines(ended.last_errors, kLinesWithSign))
    words.sign = std::max(words.sign, find_sign(line));
}

// Another attempt would end the same way: the program is missing, or has refused its arguments.
bool cannot_run(const RankExit& ended) {
  const int code = exit_code_of_wait_status(ended.wait_status);
  const auto said = [&](std::string_view text) { return ended.last_errors.find(text) != std::string::npos; };
  return code == 126 || code == 127 ||
         (code == kExitUsage && (said("usage:") || said("Usage:") || said("can't open file"))) ||
         (code == 1 && said(": No module named") && !said("Traceback (most recent call last)"));
}

// Its last lines, unless they have pushed its exception out of sight.
void quote_errors(const RankExit& ended, std::size_t count, std::vector<std::string>& report) {
  auto lines = last_lines(ended.last_errors, count);
  const auto of_exception = last_lines(ended.last_words.exception, count);
  const auto has_its_end = [&](std::string_view line) { return line.find(of_exception.back()) != std::string::npos; };
  if (!of_exception.empty() && std::ranges::none_of(lines, has_its_end)) lines = of_exception;
  for (const auto line : lines) {
    std::string text(line);
    std::ranges::replace(text, '\t', ' ');
    report.push_back("  | " + printable(text, kQuotedWidth));
  }
}

std::string describe_vanished_script(const RankEvidence& rank) {
  return name_rank(rank) + " may have crashed behind a wrapper, or be stuck: it runs, but its script does not answer";
}

void note_cause(const Findings& findings, Cause& cause) {
  if (findings.suspects.empty()) return;
  cause.host = findings.suspects[0].rank->host;
  cause.rank = findings.suspects[0].rank->rank;
}

}  // namespace

Blame::Fate Blame::judge(const RankExit& ended) const {
  const RankEvidence& words = ended.last_words;
  if (crashed(ended)) return Fate::kFailed;
  if (ended.wait_status != 0 && sign_of(words) != Sign::kNone) return Fate::kVictim;
  if (ended.after_stop) return has_own_exception(words) ? Fate::kStoppedInError : Fate::kStopped;
  if (ended.wait_status == 0) return Fate::kSucceeded;
  if (has_own_exception(words) || cannot_run(ended) || job_.world_size == 1) return Fate::kFailed;
  // NCCL's watchdog aborts a rank that has waited too long, and a script may catch a lost connection and exit.
  const bool aborted_in_silence = signal_of(ended) == SIGABRT && ended.last_errors.empty();
  const bool may_be_victim = aborted_in_silence || words.has_met || !sees_output_;
  return may_be_victim ? Fate::kUnclear : Fate::kFailed;
}

void Blame::rank_ended(RankExit ended, const std::string& host) {
  read_last_errors(ended);
  const auto [place, is_new] = places_.try_emplace(ended.rank, job_.ranks.size());
  if (!is_new && ended.after_stop && job_.ranks[place->second].pid != 0) {
    // What it raised after we had asked it may be its answer to our signal.
    const RankEvidence& earlier = job_.ranks[place->second];
    // If its program had just ended, we have asked only a wrapper.
    const bool was_wrapper = !earlier.has_met && is_wrappers_exception(earlier.exception);
    if (!was_wrapper && (!earlier.stack.empty() || !earlier.exception.empty()))
      ended.last_words.exception = earlier.exception;
  }
  const Fate fate = judge(ended);
  RankEvidence evidence = ended.last_words;
  evidence.rank = ended.rank;
  evidence.host = host;
  evidence.has_exited = !ended.after_stop;
  if (!evidence.has_exited) evidence.wait_status.reset();
  // The exit tells more of a script that had ended, unless a wrapper's code 0 would hide its exception.
  const auto is_outdated = [&](const RankEvidence& earlier) {
    return earlier.groups.empty() ||
           (earlier.script_has_ended && (ended.wait_status != 0 || earlier.exception.empty()));
  };
  if (is_new) {
    job_.ranks.push_back(std::move(evidence));
  } else if (RankEvidence& earlier = job_.ranks[place->second];
             (is_outdated(earlier) && !ended.after_stop) || fate == Fate::kUnclear) {
    earlier = std::move(evidence);  // We saw it only in passing, on its way to an end of its own.
  } else if (earlier.groups.empty()) {
    earlier.sign = sign_of(evidence);
  }
  ++counts_[fate];
  if (fate == Fate::kUnclear) unclear_.try_emplace(ended.rank, Ending{ended, host});
  firsts_.try_emplace(fate, Ending{std::move(ended), host});
}

void Blame::note_running(std::vector<RankEvidence> ranks) {
  for (RankEvidence& rank : ranks) {
    if (places_.try_emplace(rank.rank, job_.ranks.size()).second) job_.ranks.push_back(std::move(rank));
  }
}

JobEvidence Blame::evidence_with(std::vector<RankEvidence> running) const {
  JobEvidence job = job_;
  std::erase_if(running, [this](const RankEvidence& rank) { return places_.contains(rank.rank); });
  std::ranges::move(running, std::back_inserter(job.ranks));
  std::ranges::sort(job.ranks, {}, &RankEvidence::rank);
  return job;
}

void Blame::fault(Verdict verdict) {
  if (!fault_) fault_ = std::move(verdict);
}

void Blame::node_lost(const std::string& host, const std::string& text) {
  if (has_cause()) {
    also_lost_.push_back(host);
  } else {
    fault({kExitFailure, {text}, {Cause::Kind::kNodeLost, host}});
  }
}

std::optional<std::string> Blame::first_success() const {
  const Ending* const ending = first(Fate::kSucceeded);
  if (ending == nullptr) return std::nullopt;
  return fmt::format("rank {} on {}", ending->ended.rank, ending->host);
}

// A rank has timed out or, where we cannot read that, most of them have aborted.
bool Blame::is_stuck() const {
  const auto timed_out = [](const RankEvidence& rank) { return sign_of(rank) == Sign::kTimedOut; };
  const auto aborted = [](const auto& entry) { return signal_of(entry.second.ended) == SIGABRT; };
  return std::ranges::any_of(job_.ranks, timed_out) ||
         std::ranges::count_if(unclear_, aborted) > std::max(job_.world_size / 2, 1);
}

// A rank that has raised, or whose script has ended, is left the time to exit, which gives us its exit code.
bool Blame::is_settled() const {
  if (has_cause()) return true;
  if (std::ranges::any_of(job_.ranks, has_own_exception)) return false;
  if (count(Fate::kVictim) == 0) return true;
  const auto is_leaving = [](const RankEvidence& rank) {
    return rank.script_has_ended && sign_of(rank) == Sign::kNone;
  };
  return std::ranges::none_of(job_.ranks, is_leaving) && follow_evidence().has_value();
}

Verdict Blame::accuse(const Ending& culprit, Fate fate) const {
  const RankExit& ended = culprit.ended;
  const bool only_raised = fate == Fate::kStoppedInError;
  Verdict verdict{.exit_code = only_raised ? 1 : exit_code_of_wait_status(ended.wait_status),  // Python would give 1.
                  .cause = {.kind = cannot_run(ended) ? Cause::Kind::kCannotRun : Cause::Kind::kRankFailed,
                            .host = culprit.host,
                            .rank = ended.rank,
                            .gpu = printable(ended.gpu, kQuotedWidth),
                            .signal = WIFSIGNALED(ended.wait_status) && !only_raised ? WTERMSIG(ended.wait_status) : 0,
                            .out_of_memory = ended.out_of_memory}};
  verdict.report.push_back(
      fmt::format("rank {} on {}{} {}{}", ended.rank, printable(culprit.host),
                  ended.gpu.empty() ? "" : " (" + verdict.cause.gpu + ")",
                  only_raised ? "raised an error and then did not exit" : describe_wait_status(ended.wait_status),
                  ended.out_of_memory ? "; its cgroup ran out of memory" : ""));
  quote_errors(ended, kQuotedLines, verdict.report);
  count_others(verdict, fate);
  return verdict;
}

void Blame::count_others(Verdict& verdict, std::optional<Fate> of_culprit) const {
  const auto others = [&](Fate fate) { return count(fate) - (fate == of_culprit ? 1 : 0); };
  const std::array fates{std::pair{others(Fate::kFailed), "failed too"},
                         std::pair{others(Fate::kUnclear), "ended with no error of their own"},
                         std::pair{others(Fate::kVictim), "lost a connection"},
                         std::pair{others(Fate::kStopped) + others(Fate::kStoppedInError), "stopped by dlrun"}};
  std::vector<std::string> counts;
  for (const auto& [number, fate] : fates) {
    if (number > 0) counts.push_back(fmt::format("{} {}", number, fate));
  }
  if (!counts.empty()) verdict.report.push_back("other ranks: " + join(counts, ", "));
}

// No rank has clearly failed by itself, so the collectives and the stacks must tell.
std::optional<Verdict> Blame::follow_evidence() const {
  const JobEvidence job = evidence_with({});
  const Findings findings = find_suspects(job, is_stuck());
  if (findings.suspects.empty() && !(findings.mismatch && findings.mismatch->is_current)) return std::nullopt;
  for (const Suspect& suspect : findings.suspects) {
    if (suspect.kind == Suspect::Kind::kExited && unclear_.contains(suspect.rank->rank)) {
      return accuse(unclear_.at(suspect.rank->rank), Fate::kUnclear);
    }
  }
  // Those that waited for a rank say so, or abort. Any other exit is the rank's own, whatever else is wrong.
  const Ending* const failed = first(count(Fate::kVictim) > 0 ? Fate::kVictim : Fate::kUnclear);
  const RankExit& ended = failed->ended;
  const bool was_waiting =
      findings.waits[std::ranges::find(job.ranks, ended.rank, &RankEvidence::rank) - job.ranks.begin()].record !=
      nullptr;
  const bool is_explained = findings.mismatch ? findings.mismatch->is_current : findings.stalled_ms > 0 || is_stuck();
  if (count(Fate::kVictim) == 0 && !was_waiting && (signal_of(ended) != SIGABRT || !is_explained)) {
    return std::nullopt;
  }
  if (findings.mismatch && !findings.mismatch->is_current) return std::nullopt;

  const bool is_hang = !findings.mismatch && findings.suspects[0].kind != Suspect::Kind::kExited;
  Verdict verdict{exit_code_of_wait_status(ended.wait_status),
                  describe_job(job, findings),
                  {is_hang ? Cause::Kind::kHang : Cause::Kind::kRankFailed}};
  if (findings.suspects.empty()) verdict.report.push_back(describe_lack_of_suspects(job, findings));
  note_cause(findings, verdict.cause);
  return verdict;
}

// The rank has given no reason, and the others' evidence points at nobody.
Verdict Blame::blame_unclear(const Ending& unclear) const {
  Verdict verdict = accuse(unclear, Fate::kUnclear);
  if (signal_of(unclear.ended) == SIGABRT && std::ranges::any_of(job_.ranks, &RankEvidence::has_met)) {
    const JobEvidence job = evidence_with({});
    const Findings findings = find_suspects(job, is_stuck());
    if (findings.stalled_ms > 0 || is_stuck()) {
      verdict.report = describe_job(job, findings);
      verdict.report.push_back("the job had stalled before the abort, and " + describe_lack_of_suspects(job, findings));
      verdict.cause = {Cause::Kind::kHang};
      return verdict;
    }
    verdict.report.emplace_back(
        "if its own output speaks of a watchdog's time-out, it was only waiting for another rank");
  }
  if (const RankEvidence* const vanished = find_vanished_script(job_)) {
    if (unclear_.size() > 1) {
      verdict.report = {counted(unclear_.size(), "rank") + " ended with no error of their own"};
      verdict.cause = {.kind = Cause::Kind::kRankFailed, .host = vanished->host, .rank = vanished->rank};
    }
    verdict.report.push_back(describe_vanished_script(*vanished));
  } else if (unclear_.size() > 1) {
    verdict.report.emplace_back("the evidence does not show which of them failed first");
  }
  return verdict;
}

// Only victims have failed, and no probe has told more.
Verdict Blame::blame_nobody() const {
  const Ending& victim = *first(Fate::kVictim);
  Verdict verdict{exit_code_of_wait_status(victim.ended.wait_status), {}, {Cause::Kind::kRankFailed}};
  verdict.report.push_back(fmt::format(
      "{} gave up on a peer, and none failed by itself; rank {} on {} said:", counted(count(Fate::kVictim), "rank"),
      victim.ended.rank, printable(victim.host)));
  quote_errors(victim.ended, kQuotedLinesOfVictim, verdict.report);
  std::vector<const RankEvidence*> unexplained;
  for (const RankEvidence& rank : job_.ranks) {
    if (!rank.has_exited && sign_of(rank) == Sign::kNone) unexplained.push_back(&rank);
  }
  const bool is_alone = unexplained.size() == 1 && unexplained[0]->groups.empty() &&
                        !unexplained[0]->script_has_ended && !waits_for_peer(unexplained[0]->stack) &&
                        std::ssize(job_.ranks) >= job_.world_size;
  if (count(Fate::kSucceeded) > 0) {
    verdict.report.push_back(fmt::format("{} had exited with code 0, which may be the cause", *first_success()));
  } else if (const RankEvidence* const vanished = find_vanished_script(job_); vanished != nullptr && !is_stuck()) {
    verdict.report.push_back(describe_vanished_script(*vanished));
    verdict.cause = {.kind = Cause::Kind::kRankFailed, .host = vanished->host, .rank = vanished->rank};
  } else if (is_alone && (count(Fate::kVictim) > 1 || is_stuck())) {
    verdict.report.push_back(fmt::format("{} may be stuck: still running when {} had given up on a peer",
                                         name_rank(*unexplained[0]), counted(count(Fate::kVictim), "rank")));
    verdict.cause = {.kind = Cause::Kind::kHang, .host = unexplained[0]->host, .rank = unexplained[0]->rank};
  } else {
    const JobEvidence job = evidence_with({});
    verdict.report.push_back(describe_lack_of_suspects(job, find_suspects(job, is_stuck())));
  }
  return verdict;
}

Verdict Blame::verdict() const {
  if (!has_failure()) return {};
  Verdict verdict;
  if (fault_) {
    verdict = *fault_;
    if (verdict.cause.kind != Cause::Kind::kHang) count_others(verdict, std::nullopt);
  } else if (const Ending* const failed = first(Fate::kFailed)) {
    verdict = accuse(*failed, Fate::kFailed);
  } else if (const Ending* const raised = first(Fate::kStoppedInError); raised != nullptr) {
    verdict = accuse(*raised, Fate::kStoppedInError);
  } else if (auto followed = follow_evidence()) {
    verdict = *std::move(followed);
  } else if (const Ending* const unclear = first(Fate::kUnclear)) {
    verdict = blame_unclear(*unclear);
  } else {
    verdict = blame_nobody();
  }
  if (!also_lost_.empty()) verdict.report.push_back("also lost " + name_hosts(also_lost_));
  return verdict;
}

Verdict describe_hang(const JobEvidence& job, Duration silence, const std::string& signs) {
  const Findings findings = find_suspects(job, /*is_stuck=*/true);
  Verdict verdict{kExitTimeout, describe_job(job, findings), {Cause::Kind::kHang}};
  verdict.report.insert(verdict.report.begin(),
                        fmt::format("the job hangs: no {} for {}", signs, format_duration(silence)));
  if (!job.silent_hosts.empty()) verdict.cause.host = job.silent_hosts[0];
  if (findings.suspects.empty() && job.silent_hosts.empty() && job.world_size > 1) {
    verdict.report.push_back(describe_lack_of_suspects(job, findings));
  }
  note_cause(findings, verdict.cause);
  return verdict;
}

}  // namespace dlrun
