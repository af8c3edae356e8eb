#include "inspect/view.hpp"

#include <algorithm>
#include <array>

#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/job_report.hpp"
#include "dlrun/diagnosis/slow_ranks.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/probe/records.hpp"

namespace dlrun::inspect {
namespace {

constexpr int kJsonVersion = 1;
constexpr std::size_t kMostLines = 25;
constexpr std::array kKindNames{"behind", "mismatch", "stopped", "exited", "slow"};  // In the order of Suspect::Kind.

std::string headline(const JobEvidence& job, const Findings& findings) {
  std::vector<std::string> hosts;
  std::optional<std::int64_t> latest_ms;
  for (const RankEvidence& rank : job.ranks) {
    if (hosts.empty() || hosts.back() != rank.host) hosts.push_back(rank.host);
    if (has_left(rank)) continue;
    for (const GroupRecord& record : rank.groups) {
      if (record.queued > 0) latest_ms = std::min(latest_ms.value_or(INT64_MAX), record.age_ms);
    }
  }
  std::string line = fmt::format("job {}: {}", job.name, counted(job.world_size, "rank"));
  if (std::ssize(job.ranks) < job.world_size) line += fmt::format(", of which {} were found", job.ranks.size());
  if (!hosts.empty()) line += " on " + name_hosts(hosts);
  if (latest_ms >= 2000) {
    line += "; no collective has finished for " + round_time(*latest_ms);
  } else if (latest_ms && findings.stalled_ms == 0 && !findings.mismatch) {
    line += "; collectives are advancing";
  }
  return printable(line);
}

const char* state_of(const RankEvidence& rank) {
  if (rank.has_exited) return "exited";
  return rank.is_stopped || rank.in_debugger ? "stopped" : "running";
}

Json describe_rank(const RankEvidence& rank, const Wait& wait) {
  const Json record = to_json(rank);
  Json json = Json::Object{{"rank", rank.rank}, {"host", rank.host}, {"pid", rank.pid}, {"state", state_of(rank)}};
  for (const char* name : {"stack", "holds_gil", "in_debugger", "trains_alone", "children"})
    json.set(name, record[name]);
  json.set("exit_code", rank.wait_status ? Json(exit_code_of_wait_status(*rank.wait_status)) : Json());
  json.set("exception", rank.exception.empty() ? Json() : Json(rank.exception));
  json.set("waits_in", wait.record != nullptr ? Json(name_call(*wait.record, wait.number)) : Json());
  json.set("groups", record["groups"]);
  return json;
}

std::string to_json_line(const JobEvidence& job, const Findings& findings, const std::vector<std::string>& lines,
                         const Json& history) {
  Json::Array ranks;
  for (std::size_t i = 0; i < job.ranks.size(); ++i) ranks.push_back(describe_rank(job.ranks[i], findings.waits.at(i)));
  Json::Array suspects;
  for (const Suspect& suspect : findings.suspects) {
    suspects.emplace_back(Json::Object{{"rank", suspect.rank->rank},
                                       {"kind", kKindNames.at(static_cast<std::size_t>(suspect.kind))},
                                       {"text", suspect.text}});
  }
  Json json = Json::Object{{"version", kJsonVersion},         {"job", job.name},
                           {"world_size", job.world_size},    {"ranks", std::move(ranks)},
                           {"suspects", std::move(suspects)}, {"silent_hosts", to_json(job.silent_hosts)},
                           {"report", to_json(lines)}};
  if (history.is<Json::Object>()) json.set("history", history);
  return json.dump() + "\n";
}

std::string to_text(std::vector<std::string> lines) {
  lines.resize(std::min(lines.size(), kMostLines));
  return join(lines, "\n") + "\n";
}

std::string describe_sampling(const SlowRanks& slow, Duration sampled) {
  if (slow.compared > 0) {
    return fmt::format("in {}, none of {} was slower than its peers", format_duration(sampled),
                       counted(slow.compared, "rank"));
  }
  return fmt::format(
      "in {}, no ranks were seen to do the same work and to meet in PyTorch's collectives, so none could be compared",
      format_duration(sampled));
}

}  // namespace

std::string round_time(std::int64_t milliseconds) {
  const std::int64_t seconds = milliseconds / 1000;
  if (seconds < 120) return fmt::format("{} s", seconds);
  return seconds < 7200 ? fmt::format("{} min", seconds / 60)
                        : fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
}

std::string show_job(const JobEvidence& job, Duration sampled, bool as_json, const Json& history) {
  Findings findings = find_suspects(job, /*is_stuck=*/false);
  std::optional<std::string> conclusion;
  if (findings.suspects.empty() && findings.stalled_ms > 0) {
    conclusion = describe_lack_of_suspects(job, findings);
  } else if (findings.suspects.empty() && sampled > Duration(0)) {
    SlowRanks slow = find_slow_ranks(job);
    if (slow.suspects.empty()) conclusion = describe_sampling(slow, sampled);
    findings.suspects = std::move(slow.suspects);
  }
  std::vector<std::string> lines = describe_job(job, findings);
  lines.insert(lines.begin(), headline(job, findings));
  if (const auto warning = warn_of_training_alone(job)) lines.push_back(*warning);
  if (conclusion) lines.push_back(*conclusion);
  return as_json ? to_json_line(job, findings, lines, history) : to_text(std::move(lines));
}

std::string show_job_list(const std::vector<RunningJob>& jobs, bool as_json) {
  Json::Array listed;
  std::vector<std::string> lines{fmt::format("you have {}; give one of them, as in: dlrun --inspect {}",
                                             counted(jobs.size(), "running job"), jobs.at(0).id)};
  for (const auto& [id, description] : jobs) {
    listed.emplace_back(Json::Object{{"job", id}, {"description", description}});
    lines.push_back(fmt::format("  {}  {}", id, description));
  }
  if (lines.size() > kMostLines) lines[kMostLines - 1] = fmt::format("  and {} more", lines.size() - kMostLines + 1);
  if (!as_json) return to_text(std::move(lines));
  return Json(Json::Object{{"version", kJsonVersion}, {"jobs", std::move(listed)}}).dump() + "\n";
}

}  // namespace dlrun::inspect
