#include "supervise/output/job_record.hpp"

#include <fcntl.h>

#include <array>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

constexpr int kFormatVersion = 1;

// In the order of the enumerations.
constexpr std::array kEventNames{"node_joined",     "node_lost",     "node_unfit",
                                 "attempt_started", "attempt_ended", "job_ended"};
constexpr std::array kCauseNames{"none",       "rank_failed", "hang",          "node_lost",
                                 "node_unfit", "cannot_run",  "stop_requested"};

Json describe_cause(const Cause& cause) {
  if (cause.kind == Cause::Kind::kNone) return {};
  return Json::Object{{"kind", kCauseNames.at(static_cast<std::size_t>(cause.kind))},
                      {"host", cause.host.empty() ? Json() : Json(cause.host)},
                      {"rank", to_json(cause.rank)},
                      {"gpu", cause.gpu.empty() ? Json() : Json(cause.gpu)},
                      {"signal", cause.signal == 0 ? Json() : Json(cause.signal)},
                      {"out_of_memory", cause.out_of_memory}};
}

Json describe_verdict(const Verdict& verdict) {
  return Json::Object{
      {"exit_code", verdict.exit_code}, {"cause", describe_cause(verdict.cause)}, {"report", to_json(verdict.report)}};
}

const char* status_of(const Verdict& verdict) {
  if (verdict.cause.kind == Cause::Kind::kRequested) return "stopped";
  return verdict.exit_code == 0 ? "succeeded" : "failed";
}

void write_json(const std::string& path, int flags, const Json& json, int indent) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
  if (!file || !write_all(file.get(), json.dump(indent) + "\n")) {
    throw system_failure("write " + quote(path));
  }
}

}  // namespace

JobRecord::JobRecord(std::string directory, const std::string& run_id) : directory_(std::move(directory)) {
  try {
    summary_ = Json::parse(read_file(directory_ + "/summary.json", 64 << 20).value_or(""));
    attempts_ = summary_["attempts"].as<Json::Array>();
  } catch (const Error&) {
    summary_ = Json::Object{{"version", kFormatVersion}, {"run_id", run_id}, {"status", "running"},
                            {"exit_code", {}},           {"cause", {}},      {"report", Json::Array()},
                            {"restarts_used", 0}};
  }
}

void JobRecord::add(const JobEvent& event) {
  using Kind = JobEvent::Kind;
  const double time = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  Json details;
  if (event.kind == Kind::kAttemptStarted) {
    details =
        Json::Object{{"attempt", event.progress.starts - 1}, {"hosts", event.hosts}, {"world_size", event.world_size}};
    attempts_.emplace_back(details).set("started", time);
  } else if (event.kind == Kind::kAttemptEnded) {
    if (attempts_.empty() || attempts_.back().contains("ended")) return;
    details = describe_verdict(event.verdict);
    attempts_.back().set_all(details);
    attempts_.back().set("ended", time);
    details.set("attempt", event.progress.starts - 1);
  } else if (event.kind == Kind::kJobEnded) {
    details = describe_verdict(event.verdict);
    details.set("status", status_of(event.verdict));
    summary_.set_all(details);
  } else {
    details = Json::Object{{"host", event.hosts}};
    if (event.kind == Kind::kNodeUnfit) details.set("problem", event.problem);
  }
  summary_.set("restarts_used", event.progress.restarts_used);

  std::error_code ignored;  // Opening the file will say what is wrong.
  std::filesystem::create_directories(directory_, ignored);
  Json line = Json::Object{
      {"version", kFormatVersion}, {"time", time}, {"event", kEventNames.at(static_cast<std::size_t>(event.kind))}};
  line.set_all(details);
  write_json(directory_ + "/events.jsonl", O_APPEND, line, -1);
  if (details.contains("host")) return;  // Events about one node do not change the summary.
  summary_.set("attempts", attempts_);
  write_json(directory_ + "/.summary.json", O_TRUNC, summary_, 2);
  std::filesystem::rename(directory_ + "/.summary.json", directory_ + "/summary.json");
}

}  // namespace dlrun
