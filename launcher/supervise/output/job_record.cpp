#include "supervise/output/job_record.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <tuple>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/protocol/job_event.hpp"

namespace dlrun {
namespace {

constexpr int kFormatVersion = 1;

// A summary up to this size is written afresh each time.
constexpr std::size_t kSmallSummary = 32 << 10;
constexpr std::size_t kMaxUnsavedEvents = 8 << 20;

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

FileDescriptor open_for_record(const std::string& path, int flags) {
  const auto open = [&] { return FileDescriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666)); };
  FileDescriptor file = open();
  if (!file && errno == ENOENT) {
    std::error_code ignored;  // Opening the file will say what is wrong.
    std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
    file = open();
  }
  if (!file) throw system_failure("write " + quote(path));
  return file;
}

// As an item of the summary's list.
std::string format_attempt(const Json& attempt) {
  const std::string text = attempt.dump(2);
  std::string indented;
  for (const auto line : split(text, '\n')) indented.append("\n    ").append(line);
  return indented;
}

}  // namespace

JobRecord::JobRecord(std::string directory, const std::string& run_id, int allocation)
    : directory_(std::move(directory)),
      settled_(fmt::format("{{\n  \"version\": {},\n  \"run_id\": {},\n  \"attempts\": [", kFormatVersion,
                           Json(run_id).dump())),
      outcome_(Json::Object{
          {"status", "running"}, {"exit_code", {}}, {"cause", {}}, {"report", Json::Array()}, {"restarts_used", 0}}) {
  if (allocation > 0) outcome_.set("allocation", allocation);
  try {
    const Json earlier = Json::parse(read_file(directory_ + "/summary.json", 64 << 20).value_or(""));
    for (const Json& attempt : earlier["attempts"].as<Json::Array>()) begin_attempt(attempt);
    for (const char* name : {"status", "exit_code", "cause", "report", "restarts_used"}) {
      outcome_.set(name, earlier[name]);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): there is none to go on with.
  }
}

void JobRecord::begin_attempt(Json attempt) {
  if (last_attempt_) settled_ += format_attempt(*last_attempt_) + ",";
  last_attempt_ = std::move(attempt);
}

void JobRecord::add(const JobEvent& event, std::chrono::system_clock::time_point when) {
  using Kind = JobEvent::Kind;
  const double time = std::chrono::duration<double>(when.time_since_epoch()).count();
  Json details;
  if (event.kind == Kind::kAttemptStarted) {
    details =
        Json::Object{{"attempt", event.progress.starts - 1}, {"hosts", event.hosts}, {"world_size", event.world_size}};
    begin_attempt(details);
    last_attempt_->set("started", time);
  } else if (event.kind == Kind::kAttemptEnded) {
    if (!last_attempt_ || last_attempt_->contains("ended")) return;
    details = describe_verdict(event.verdict);
    last_attempt_->set_all(details);
    last_attempt_->set("ended", time);
    details.set("attempt", event.progress.starts - 1);
  } else if (event.kind == Kind::kJobEnded) {
    details = describe_verdict(event.verdict);
    details.set("status", status_of(event.verdict));
    outcome_.set_all(details);
    has_ended_ = true;
  } else if (event.kind == Kind::kAllocationEnded) {
    details = Json::Object{{"requeued", event.is_requeued},
                           {"reason", event.problem},
                           {"excluded", event.hosts.empty() ? Json() : Json(event.hosts)}};
    outcome_.set("allocation_end", details);
    outcome_.set_all(describe_verdict(event.verdict));
    outcome_.set("status", status_of(event.verdict));
  } else {
    details = Json::Object{{"host", event.hosts}};
    if (event.kind == Kind::kNodeUnfit) details.set("problem", event.problem);
  }
  if (event.kind != Kind::kAllocationEnded) outcome_.set("restarts_used", event.progress.restarts_used);
  summary_has_changed_ |= !details.contains("host");  // Events about one node do not change it.

  Json line = Json::Object{
      {"version", kFormatVersion}, {"time", time}, {"event", kEventNames.at(static_cast<std::size_t>(event.kind))}};
  line.set_all(details);
  if (unsaved_events_.size() < kMaxUnsavedEvents) {
    unsaved_events_ += line.dump() + "\n";
  } else {
    has_dropped_events_ = true;
  }
}

void JobRecord::save() {
  if (!unsaved_events_.empty()) save_events();
  if (summary_has_changed_) save_summary();
  if (has_dropped_events_) throw failure("{} could not be written for a while", quote(directory_ + "/events.jsonl"));
}

void JobRecord::save_events() {
  const std::string path = directory_ + "/events.jsonl";
  FileDescriptor file = open_for_record(path, O_APPEND);
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (!write_all(file.get(), unsaved_events_)) {
    const int error = errno;
    std::ignore = ::ftruncate(file.get(), size);  // Leave no half line.
    errno = error;
    throw system_failure("write " + quote(path));
  }
  std::string().swap(unsaved_events_);
  if (::close(file.release()) != 0) throw system_failure("write " + quote(path));
}

// The new summary is made in a spare file, and renamed into place. Writing all of it each time would be quadratic in
// the restarts. So a large summary that is replaced becomes the next spare, and only its end is written again.
void JobRecord::save_summary() {
  const std::string path = directory_ + "/summary.json";
  const std::string spare_path = directory_ + "/.summary.json";
  const std::string replaced_path = directory_ + "/.summary.old";
  const std::string rest =
      (last_attempt_ ? format_attempt(*last_attempt_) + "\n  ]," : "],") + outcome_.dump(2).substr(1) + "\n";
  const Copy next{settled_.size(), settled_.size() + rest.size()};

  const Copy spare = std::exchange(spare_, {});
  FileDescriptor file = open_for_record(spare_path, spare.size == 0 ? O_TRUNC : 0);
  const std::size_t kept = std::cmp_equal(::lseek(file.get(), 0, SEEK_END), spare.size) ? spare.settled : 0;
  const auto offset = static_cast<off_t>(kept);
  if ((spare.size != 0 && ::ftruncate(file.get(), offset) != 0) || ::lseek(file.get(), offset, SEEK_SET) < 0 ||
      !write_all(file.get(), settled_.substr(kept) + rest) || ::close(file.release()) != 0) {
    throw system_failure("write " + quote(path));
  }

  const bool wants_spare = shown_.size > kSmallSummary && !has_ended_;
  if (wants_spare) ::unlink(replaced_path.c_str());
  const bool has_spare = wants_spare && ::link(path.c_str(), replaced_path.c_str()) == 0;
  if (::rename(spare_path.c_str(), path.c_str()) != 0) throw system_failure("write " + quote(path));
  if (has_spare && ::rename(replaced_path.c_str(), spare_path.c_str()) == 0) spare_ = shown_;
  shown_ = next;
  summary_has_changed_ = false;
}

}  // namespace dlrun
