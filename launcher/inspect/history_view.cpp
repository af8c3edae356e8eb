#include "inspect/history_view.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <map>
#include <set>

#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "inspect/view.hpp"

namespace dlrun::inspect {
namespace {

using Kind = JobEvent::Kind;

struct Totals {
  double seconds = 0;
  double running = 0;
  double between_runs = 0;
  bool is_exact = true;  // Else the ranks may have run for longer.
  std::vector<std::string> faulty_nodes;
};

std::string round_seconds(double seconds) {
  return seconds < 9.95 ? fmt::format("{:.1f} s", seconds) : round_time(std::llround(seconds) * 1000);
}

std::string local_time(double time) {
  std::array<char, 32> text{};
  const auto seconds = static_cast<std::time_t>(time);
  std::tm parts{};
  std::strftime(text.data(), text.size(), "%F %T", ::localtime_r(&seconds, &parts));
  return text.data();
}

void extend_to_now(RecordedRun& run) {
  run.last_seen = std::max(run.last_seen, static_cast<double>(std::time(nullptr)));
  if (!run.attempts.empty() && !run.attempts.back().verdict) run.attempts.back().last_seen = run.last_seen;
}

// Runs of one job may be side by side, so time counts once however many of the spans cover it.
double covered(std::vector<std::pair<double, double>> spans) {
  std::ranges::sort(spans);
  double sum = 0;
  double reached = 0;
  for (const auto& [from, to] : spans) {
    sum += std::max(to - std::max(from, reached), 0.0);
    reached = std::max(reached, to);
  }
  return sum;
}

Totals add_up(const History& history, bool is_live) {
  Totals totals;
  std::vector<std::pair<double, double>> runs;
  std::vector<std::pair<double, double>> attempts;
  std::set<std::string> faulty;
  for (const RecordedRun& run : history.runs) {
    runs.emplace_back(run.started, run.last_seen);
    totals.seconds = std::max(totals.seconds, run.last_seen - history.runs[0].started);
    faulty.insert(run.faulty_nodes.begin(), run.faulty_nodes.end());
    for (const RecordedAttempt& attempt : run.attempts) {
      attempts.emplace_back(attempt.started, attempt.last_seen);
      totals.is_exact &= attempt.verdict || (is_live && &run == &history.runs.back());
    }
  }
  totals.running = covered(attempts);
  totals.between_runs = std::max(totals.seconds - covered(runs), 0.0);
  totals.faulty_nodes.assign(faulty.begin(), faulty.end());
  return totals;
}

std::string first_line(const Verdict& verdict) {
  if (!verdict.report.empty()) return verdict.report[0];
  return verdict.exit_code == 0 ? "all exited with 0" : fmt::format("exit code {}", verdict.exit_code);
}

std::string describe_attempt(const RecordedAttempt& attempt, bool is_live) {
  const std::string who =
      fmt::format("attempt {}: {} on {:.60}", attempt.number, counted(attempt.world_size, "rank"), attempt.hosts);
  const std::string time = round_seconds(attempt.last_seen - attempt.started);
  if (attempt.verdict) return fmt::format("{}, for {}: {}", who, time, first_line(*attempt.verdict));
  return fmt::format(is_live ? fmt::runtime("{}, for {} so far") : fmt::runtime("{}, for at least {}"), who, time);
}

// Empty if the last attempt's line says it all.
std::string describe_end_of(const RecordedRun& run, bool is_last) {
  if (const RecordedEvent* end = run.find_last(Kind::kAllocationEnded); end != nullptr && !end->event.problem.empty()) {
    const JobEvent& event = end->event;
    if (!event.is_requeued) return "not requeued: " + event.problem;
    return "requeued after " + event.problem + (event.hosts.empty() ? "" : ", without " + event.hosts);
  }
  if (run.status == "running") return is_last ? "" : "dlrun was killed, as by a pre-emption or the loss of its node";
  const bool is_said = !run.attempts.empty() && run.attempts.back().verdict &&
                       first_line(*run.attempts.back().verdict) == first_line(run.verdict);
  return is_said ? "" : "ended: " + first_line(run.verdict);
}

void add_time_line(const RecordedRun& run, bool is_last, bool is_live, std::vector<std::string>& lines) {
  std::multimap<double, std::string> entries;
  for (const RecordedAttempt& attempt : run.attempts) {
    entries.emplace(attempt.started, describe_attempt(attempt, is_last && is_live));
  }
  for (const auto& [time, event] : run.events) {
    if (event.kind == Kind::kNodeUnfit) entries.emplace(time, event.hosts + " was unfit: " + event.problem);
    if (event.kind != Kind::kNodeLost || std::ranges::count(run.faulty_nodes, event.hosts) == 0) continue;
    entries.emplace(time, event.hosts + " was lost");
  }
  if (const std::string end = describe_end_of(run, is_last); !end.empty()) entries.emplace(run.last_seen, end);
  const std::string title = run.allocation > 0 ? fmt::format("allocation {}, in", run.allocation) : "run";
  lines.push_back(fmt::format("{}  {} {}", local_time(run.started), title, run.directory));
  for (const auto& [time, text] : entries) lines.push_back(fmt::format("{}    {}", local_time(time), text));
}

std::string describe_state(const RecordedRun& last, bool is_live) {
  if (is_live) return fmt::format("job {} is running", last.job);
  if (last.status == "running") return fmt::format("job {} has no recorded end", last.job);
  const RecordedEvent* end = last.find_last(Kind::kAllocationEnded);
  if (end != nullptr && end->event.is_requeued)
    return fmt::format("job {} was requeued, and has not run since; squeue shows whether it still waits", last.job);
  return fmt::format("job {} has ended: {}, with exit code {}", last.job, last.status, last.verdict.exit_code);
}

std::string describe_share(const Totals& totals) {
  const double share = totals.seconds > 0 ? totals.running / totals.seconds : 0;
  std::string text = fmt::format("ranks ran for {}{:.0f}% of {}", totals.is_exact ? "" : "at least ",
                                 std::floor(100 * share), round_seconds(totals.seconds));
  if (totals.between_runs >= 1) text += fmt::format("; {} went by between runs", round_seconds(totals.between_runs));
  return text;
}

}  // namespace

std::string show_history(History history, bool is_live) {
  RecordedRun& last = history.runs.back();
  if (is_live) extend_to_now(last);
  std::vector<std::string> lines{describe_state(last, is_live)};
  for (const RecordedRun& run : history.runs) add_time_line(run, &run == &last, is_live, lines);
  const Totals totals = add_up(history, is_live);
  lines.push_back(describe_share(totals));
  if (!totals.faulty_nodes.empty()) lines.push_back("nodes at fault: " + name_hosts(totals.faulty_nodes));
  if (const auto& others = history.other_jobs; !others.empty()) {
    lines.push_back(fmt::format("the directory also has {}; for the latest: dlrun --inspect {}",
                                counted(others.size(), "earlier job"), others[0]));
  }
  if (last.status == "failed") {
    lines.emplace_back();
    lines.insert(lines.end(), last.verdict.report.begin(), last.verdict.report.end());
  }
  for (std::string& line : lines) line = printable(line);
  return join(lines, "\n") + "\n";
}

Json describe_history(History history, bool is_live) {
  if (is_live) extend_to_now(history.runs.back());
  Json::Array runs;
  for (const RecordedRun& run : history.runs) {
    Json& json = runs.emplace_back(run.summary);
    json.set_all(Json::Object{{"directory", run.directory},
                              {"started", run.started},
                              {"last_seen", run.last_seen},
                              {"faulty_nodes", to_json(run.faulty_nodes)}});
  }
  const Totals totals = add_up(history, is_live);
  return Json::Object{{"job", history.runs[0].job},
                      {"seconds", totals.seconds},
                      {"seconds_running", totals.running},
                      {"faulty_nodes", to_json(totals.faulty_nodes)},
                      {"runs", std::move(runs)}};
}

}  // namespace dlrun::inspect
