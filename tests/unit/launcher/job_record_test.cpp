#include "supervise/output/job_record.hpp"

#include <filesystem>

#include "checks.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "fake_root.hpp"

namespace dlrun {
namespace {

void record_failed_attempt(JobRecord& record, int number) {
  const Progress progress{number + 1, number};
  record.add({.kind = JobEvent::Kind::kAttemptStarted, .hosts = "n[1-2]", .world_size = 4, .progress = progress}, {});
  record.save();
  const Verdict verdict{3, {"rank 3 exited with code 3"}, {Cause::Kind::kRankFailed, "n2"}};
  record.add({.kind = JobEvent::Kind::kAttemptEnded, .verdict = verdict, .progress = progress}, {});
  record.save();
}

void expect_attempts(const FakeRoot& directory, int count) {
  const Json summary = Json::parse(read_file(directory.path() + "/summary.json", 64 << 20).value_or(""));
  ASSERT_EQ(std::ssize(summary["attempts"].as<Json::Array>()), count);
  for (int i = 0; i < count; ++i) {
    ASSERT_EQ(summary["attempts"].item(i)["attempt"].as<std::int64_t>(), i);
    ASSERT_EQ(summary["attempts"].item(i)["exit_code"].as<std::int64_t>(), 3);
  }
}

std::int64_t bytes_written() { return std::stoll(field(file_text("/proc/self/io"), "wchar:")); }

TEST(JobRecord, IsWholeAfterEachRestartAndWritesLinearly) {
  const FakeRoot directory;
  JobRecord record(directory.path(), "7");
  std::vector<std::int64_t> written;
  for (int attempt = 0; attempt < 2000; ++attempt) {
    if (attempt % 500 == 0) written.push_back(bytes_written());
    record_failed_attempt(record, attempt);
    if (attempt < 100 || attempt % 499 == 0) expect_attempts(directory, attempt + 1);
  }
  EXPECT_LT(bytes_written() - written[3], (written[2] - written[1]) * 11 / 10);
  EXPECT_LT(bytes_written() - written[0], 10 << 20);
  record.add({.kind = JobEvent::Kind::kJobEnded}, {});
  record.save();
  expect_attempts(directory, 2000);
  EXPECT_THAT(directory_entries(directory.path()), ElementsAre("events.jsonl", "summary.json"));
}

TEST(JobRecord, OutlivesItsFilesAndItsCoordinator) {
  const FakeRoot directory;
  JobRecord first(directory.path(), "7");
  for (int attempt = 0; attempt < 200; ++attempt) record_failed_attempt(first, attempt);
  std::filesystem::remove_all(directory.path());
  record_failed_attempt(first, 200);
  expect_attempts(directory, 201);
  JobRecord second(directory.path(), "7");
  for (int attempt = 201; attempt < 204; ++attempt) record_failed_attempt(second, attempt);
  expect_attempts(directory, 204);
}

}  // namespace
}  // namespace dlrun
