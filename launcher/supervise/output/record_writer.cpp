#include "supervise/output/record_writer.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "supervise/output/job_record.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxPendingEventsSize = 8 << 20;

std::size_t size_of(const JobEvent& event) {
  std::size_t size = sizeof event + event.hosts.size() + event.problem.size();
  for (const std::string& line : event.verdict.report) size += sizeof(std::string) + line.size();
  return size;
}

}  // namespace

// The thread's, while it is busy.
struct RecordWriter::Files {
  std::string directory;
  std::string run_id;
  int allocation = 0;
  std::optional<JobRecord> record;
  std::string problem;  // Of the last write.
};

RecordWriter::RecordWriter(EventLoop& loop, std::string directory, std::string run_id, int allocation)
    : files_(std::make_shared<Files>(Files{std::move(directory), std::move(run_id), allocation})),
      thread_(loop, [this] { answer(); }),
      flush_timer_(loop) {}

void RecordWriter::add(const JobEvent& event) {
  const bool is_last = event.kind == JobEvent::Kind::kJobEnded;
  if (is_last) could_not_run_ = event.verdict.cause.kind == Cause::Kind::kCannotRun;
  if (pending_size_ > kMaxPendingEventsSize && !is_last) {
    has_dropped_ = true;
    return;
  }
  pending_size_ += size_of(event);
  pending_.emplace_back(event, std::chrono::system_clock::now());
  if (!thread_.is_busy()) write();
}

void RecordWriter::write() {
  pending_size_ = 0;
  thread_.run(
      [files = files_, events = std::exchange(pending_, {})] {
        try {
          if (!files->record) files->record.emplace(files->directory, files->run_id, files->allocation);
          for (const auto& [event, time] : events) files->record->add(event, time);
          files->record->save();
          files->problem.clear();
        } catch (const std::exception& error) {
          files->problem = error.what();
        }
      },
      [this] {
        if (pending_.empty()) {
          answer();
        } else {
          write();
        }
      });
}

void RecordWriter::flush(Flushed flushed) {
  flushed_ = std::move(flushed);
  flush_timer_.after(kFileTimeout, [this] { answer(); });
  if (!thread_.is_busy() || thread_.is_stalled()) answer();
}

void RecordWriter::answer() {
  if (!flushed_) return;
  flush_timer_.cancel();
  const std::string problem = thread_.is_busy() || has_dropped_
                                  ? fmt::format("the file system of {} does not keep up", quote(files_->directory))
                                  : files_->problem;
  // Agents refuse a bad log directory in their own words.
  const bool is_news = !problem.empty() && !could_not_run_;
  std::exchange(flushed_,
                nullptr)(is_news ? std::optional("the run's record is incomplete: " + problem) : std::nullopt);
}

std::optional<std::string> record_one_event(const std::string& directory, const std::string& run_id,
                                            const JobEvent& event) {
  EventLoop loop;
  RecordWriter writer(loop, directory, run_id);
  std::optional<std::string> result;
  writer.add(event);
  writer.flush([&](const std::optional<std::string>& notice) {
    result = notice;
    loop.stop();
  });
  loop.run();
  return result;
}

}  // namespace dlrun
