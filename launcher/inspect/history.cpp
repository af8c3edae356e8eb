#include "inspect/history.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "supervise/requeue/allocation_events.hpp"

namespace dlrun::inspect {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestRecord = 256 << 20;

double read_time(const Json& json) {
  const double time = json.is<double>() ? json.as<double>() : static_cast<double>(json.as<std::int64_t>());
  if (time < 0 || time > UINT32_MAX) throw failure("a time is out of range");
  return time;
}

double last_write(const fs::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? static_cast<double>(status.st_mtime) : 0;
}

// Nothing for a name that a later release has added.
template <typename Kind>
std::optional<Kind> read_kind(const Json& json, const auto& names) {
  const auto found = std::ranges::find(names, from_json<std::string>(json));
  return found == names.end() ? std::nullopt : std::optional(static_cast<Kind>(found - names.begin()));
}

Verdict read_verdict(const Json& json) {
  Verdict verdict;
  read_field(json["exit_code"], verdict.exit_code);
  read_field(json["report"], verdict.report);
  if (!json.contains("cause")) return verdict;
  verdict.cause.kind = read_kind<Cause::Kind>(json["cause"]["kind"], kCauseNames).value_or(Cause::Kind::kRankFailed);
  read_field(json["cause"]["host"], verdict.cause.host);
  return verdict;
}

RecordedAttempt read_attempt(const Json& json, const fs::path& run) {
  RecordedAttempt attempt{from_json<int>(json["attempt"]), from_json<std::string>(json["hosts"]),
                          from_json<int>(json["world_size"]), read_time(json["started"])};
  if (json.contains("ended")) {
    attempt.verdict = read_verdict(json);
    attempt.last_seen = read_time(json["ended"]);
  } else {
    const fs::path logs = run / fmt::format("attempt_{}/0", attempt.number);
    attempt.last_seen = std::max(last_write(logs / "stdout.log"), last_write(logs / "stderr.log"));
  }
  attempt.last_seen = std::max(attempt.last_seen, attempt.started);
  return attempt;
}

std::vector<RecordedEvent> read_events(const fs::path& path) {
  std::vector<RecordedEvent> events;
  std::size_t damaged = 0;
  const std::string text = read_file(path, kLargestRecord).value_or("");
  for (const auto line : split(trim(text), '\n')) {
    try {
      const Json json = Json::parse(line);
      const auto kind = read_kind<JobEvent::Kind>(json["event"], kEventNames);
      if (!kind) continue;
      JobEvent event{.kind = *kind, .verdict = read_verdict(json)};
      for (const char* name : {"host", "excluded"}) read_field(json[name], event.hosts);
      for (const char* name : {"problem", "reason"}) read_field(json[name], event.problem);
      read_field(json["requeued"], event.is_requeued);
      events.push_back({read_time(json["time"]), std::move(event)});
    } catch (const Error&) {
      ++damaged;
    }
  }
  if (damaged > 0) say(fmt::format("leaving out {} of {}", counted(damaged, "damaged line"), quote(path.string())));
  return events;
}

// A run under Slurm is named for its job, as 4711.0 or 4711-5f3a.
std::string job_of(const std::string& run_id) {
  const std::string number = run_id.substr(0, run_id.find_first_of("-."));
  return parse_number(number) ? number : run_id;
}

RecordedRun read_run(const fs::path& directory) {
  RecordedRun run{.directory = directory.filename()};
  run.summary = Json::parse(read_file(directory / "summary.json", kLargestRecord).value_or(""));
  run.job = job_of(from_json<std::string>(run.summary["run_id"]));
  run.status = from_json<std::string>(run.summary["status"]);
  run.verdict = read_verdict(run.summary);
  read_field(run.summary["allocation"], run.allocation);
  std::set<double> times;
  for (const Json& json : run.summary["attempts"].as<Json::Array>()) {
    const RecordedAttempt& attempt = run.attempts.emplace_back(read_attempt(json, directory));
    times.insert({attempt.started, attempt.last_seen});
  }
  run.events = read_events(directory / "events.jsonl");
  AllocationEvents replayed({});
  for (const auto& [time, event] : run.events) {
    times.insert(time);
    replayed.add(event, {});
  }
  run.faulty_nodes = replayed.faulty_nodes();
  if (const RecordedEvent* end = run.find_last(JobEvent::Kind::kAllocationEnded);
      end != nullptr && !end->event.hosts.empty()) {
    for (const std::string& node : expand_hosts(end->event.hosts)) {
      if (std::ranges::count(run.faulty_nodes, node) == 0) run.faulty_nodes.push_back(node);
    }
  }
  if (times.empty()) times.insert(last_write(directory / "summary.json"));
  run.started = *times.begin();
  run.last_seen = *times.rbegin();
  return run;
}

bool is_run(const fs::path& directory) {
  std::error_code ignored;
  return fs::exists(directory / "summary.json", ignored);
}

// Beside a run that was asked for, only the runs of its job count. Their names begin as its own does.
std::vector<fs::path> list_runs(const fs::path& given) {
  const bool is_one = is_run(given);
  const std::string name = given.filename();
  const std::string job = name.substr(0, name.find_first_of("-_"));
  if (is_one && !parse_number(job)) return {given};
  std::vector<fs::path> runs;
  if (is_one) runs.push_back(given);
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(is_one ? given.parent_path() : given, ignored)) {
    const bool is_wanted = !is_one || (entry.path() != given && entry.path().filename().string().starts_with(job));
    if (is_wanted && is_run(entry.path())) runs.push_back(entry.path());
  }
  return runs;
}

}  // namespace

const RecordedEvent* RecordedRun::find_last(JobEvent::Kind kind) const {
  const auto has_kind = [kind](const RecordedEvent& each) { return each.event.kind == kind; };
  const auto found = std::find_if(events.rbegin(), events.rend(), has_kind);
  return found == events.rend() ? nullptr : &*found;
}

History read_history(const std::string& directory) {
  std::error_code ignored;
  const fs::path given = fs::canonical(directory, ignored);
  if (!fs::is_directory(given, ignored))
    throw usage_error("{} is no directory; give one that --log-dir has made", quote(directory));
  const auto paths = list_runs(given);
  if (paths.empty()) {
    throw usage_error("{} holds no summary.json; give a directory that --log-dir has made", quote(directory));
  }
  std::vector<RecordedRun> runs;
  for (const fs::path& path : paths) {
    try {
      runs.push_back(read_run(path));
    } catch (const Error&) {
      const auto damage = failure("{} is damaged, or is not dlrun's", quote((path / "summary.json").string()));
      if (path == given || (runs.empty() && path == paths.back())) throw Error(damage);
      say(damage.what());
    }
  }
  const std::string job = is_run(given) ? runs[0].job : std::ranges::max(runs, {}, &RecordedRun::started).job;
  std::ranges::sort(runs, std::greater(), &RecordedRun::started);
  History history;
  std::set<std::string> others;
  for (RecordedRun& run : runs) {
    if (run.job == job) {
      history.runs.insert(history.runs.begin(), std::move(run));
    } else if (!is_run(given) && others.insert(run.job).second) {
      history.other_jobs.push_back(fs::path(directory) / run.directory);
    }
  }
  return history;
}

}  // namespace dlrun::inspect
