#include "supervise/output/job_record.hpp"

#include <fcntl.h>

#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;

// In the order of the enumerations.
constexpr std::array kEventNames{"node_joined",     "node_lost",     "node_unfit",
                                 "attempt_started", "attempt_ended", "job_ended"};
constexpr std::array kCauseNames{"none",       "rank_failed", "hang",          "node_lost",
                                 "node_unfit", "cannot_run",  "stop_requested"};

Json to_json(const Cause& cause) {
  if (cause.kind == Cause::Kind::kNone) return nullptr;
  return {{"kind", kCauseNames.at(static_cast<std::size_t>(cause.kind))},
          {"host", cause.host.empty() ? Json() : Json(cause.host)},
          {"rank", cause.rank ? Json(*cause.rank) : Json()},
          {"gpu", cause.gpu.empty() ? Json() : Json(cause.gpu)},
          {"signal", cause.signal == 0 ? Json() : Json(cause.signal)},
          {"out_of_memory", cause.out_of_memory}};
}

Json to_json(const Verdict& verdict) {
  return {{"exit_code", verdict.exit_code}, {"cause", to_json(verdict.cause)}, {"report", verdict.report}};
}

const char* status_of(const Verdict& verdict) {
  if (verdict.cause.kind == Cause::Kind::kRequested) return "stopped";
  return verdict.exit_code == 0 ? "succeeded" : "failed";
}

void write_json(const std::string& path, int flags, const Json& json, int indent) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666));
  if (!file || !write_all(file.get(), json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n")) {
    throw system_failure("write " + quote(path));
  }
}

}  // namespace

struct JobRecord::Summary {
  Json json;
};

JobRecord::JobRecord(std::string directory, const std::string& run_id)
    : directory_(std::move(directory)), summary_(std::make_unique<Summary>()) {
  Json& summary = summary_->json =
      Json::parse(read_file(directory_ + "/summary.json", 64 << 20).value_or(""), nullptr, false);
  if (summary.is_object() && summary["attempts"].is_array()) return;
  summary = {{"version", kFormatVersion}, {"run_id", run_id},         {"status", "running"},
             {"exit_code", nullptr},      {"cause", nullptr},         {"report", Json::array()},
             {"restarts_used", 0},        {"attempts", Json::array()}};
}

JobRecord::~JobRecord() = default;

void JobRecord::add(const JobEvent& event) {
  using Kind = JobEvent::Kind;
  const double time = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  Json& summary = summary_->json;
  Json details;
  if (event.kind == Kind::kAttemptStarted) {
    details = {{"attempt", event.progress.starts - 1}, {"hosts", event.hosts}, {"world_size", event.world_size}};
    summary["attempts"].emplace_back(details)["started"] = time;
  } else if (event.kind == Kind::kAttemptEnded) {
    if (summary["attempts"].empty() || summary["attempts"].back().contains("ended")) return;
    details = to_json(event.verdict);
    summary["attempts"].back().update(details);
    summary["attempts"].back()["ended"] = time;
    details["attempt"] = event.progress.starts - 1;
  } else if (event.kind == Kind::kJobEnded) {
    details = to_json(event.verdict);
    details["status"] = status_of(event.verdict);
    summary.update(details);
  } else {
    details = {{"host", event.hosts}};
    if (event.kind == Kind::kNodeUnfit) details["problem"] = event.problem;
  }
  summary["restarts_used"] = event.progress.restarts_used;

  std::error_code ignored;  // Opening the file will say what is wrong.
  std::filesystem::create_directories(directory_, ignored);
  Json line{
      {"version", kFormatVersion}, {"time", time}, {"event", kEventNames.at(static_cast<std::size_t>(event.kind))}};
  line.update(details);
  write_json(directory_ + "/events.jsonl", O_APPEND, line, -1);
  if (details.contains("host")) return;  // The summary has no word of single nodes.
  write_json(directory_ + "/.summary.json", O_TRUNC, summary, 2);
  std::filesystem::rename(directory_ + "/.summary.json", directory_ + "/summary.json");
}

}  // namespace dlrun
