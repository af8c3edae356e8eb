#include "inspect/inspect.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "inspect/find_job.hpp"
#include "inspect/profile.hpp"
#include "inspect/view.hpp"

namespace dlrun::inspect {
namespace {

// Under Slurm each look is a step, which the controller must create and record.
constexpr Duration kWatchInterval = std::chrono::seconds(5);

void print(const std::string& text) {
  if (write_all(STDOUT_FILENO, text)) return;
  throw errno == EPIPE ? Error(0, "") : system_failure("write to stdout");
}

// Given the directory of --log-dir rather than a run's own, this takes the latest run in it.
Json read_summary(std::filesystem::path directory) {
  namespace fs = std::filesystem;
  std::error_code error;
  fs::path path = directory / "summary.json";
  if (!fs::exists(path, error)) {
    auto latest = fs::file_time_type::min();
    for (const auto& entry : fs::directory_iterator(directory, error)) {
      const auto time = fs::last_write_time(entry.path() / "summary.json", error);
      if (!error && time > latest) std::tie(latest, path) = std::pair(time, entry.path() / "summary.json");
    }
  }
  const auto text = read_file(path, 64 << 20);
  if (!text)
    throw usage_error("{} holds no summary.json; give a directory that --log-dir has made", quote(directory.string()));
  try {
    Json summary = Json::parse(*text);
    summary.set("run_id", from_json<std::string>(summary["run_id"]));
    summary.set("status", from_json<std::string>(summary["status"]));
    summary.set("directory", fs::canonical(path).parent_path().filename().string());
    return summary;
  } catch (const Error&) {
    throw failure("{} is damaged, or is not dlrun's", quote(path.string()));
  }
}

bool names_directory(const std::string& job) {
  std::error_code ignored;
  return job.find('/') != std::string::npos || (!is_slurm_id(job) && std::filesystem::is_directory(job, ignored));
}

// Before the job is watched for a minute, and without emptying an earlier profile.
FileDescriptor open_profile(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file) throw Error(kExitUsage, system_failure("write the profile " + quote(path)).what());
  return file;
}

void save_profile(const FileDescriptor& file, const std::string& path, const JobEvidence& job) {
  std::ignore = ::ftruncate(file.get(), 0);
  if (!write_all(file.get(), to_speedscope(job).dump())) throw system_failure("write the profile " + quote(path));
  say(fmt::format("the samples are in {}, which speedscope opens", printable(path)));
}

}  // namespace

void run_inspection(const InspectRequest& request) {
  std::string name = request.job;
  if (names_directory(name)) {
    const Json summary = read_summary(name);
    if (summary["status"].as<std::string>() != "running") {
      print(show_ended_run(summary, request.json));
      return;
    }
    name = summary["directory"].as<std::string>();
  }
  if (name.empty()) {
    const auto running = list_running_jobs(request.environment);
    if (running.size() != 1) {
      print(show_job_list(running, request.json));
      return;
    }
    name = running[0].id;
  }
  const Question question{.sample = request.sample};
  const FileDescriptor profile = request.profile.empty() ? FileDescriptor() : open_profile(request.profile);
  const bool redraws = request.watch && !request.json && ::isatty(STDOUT_FILENO) == 1;
  for (bool is_first = true; is_first || request.watch; is_first = false) {
    if (!is_first && request.sample == Duration(0)) std::this_thread::sleep_for(kWatchInterval);
    JobEvidence job;
    try {
      job = ask_job(name, question, request.environment);
    } catch (const JobHasNoRanks& error) {
      if (is_first) throw;
      say(error.what());
      if (error.has_ended()) return;
      std::this_thread::sleep_for(kWatchInterval);
      continue;
    }
    const char* const between = is_first || request.json ? "" : "\n";
    print((redraws ? "\x1b[H\x1b[2J" : between) + show_job(job, request.sample, request.json));
    if (profile) save_profile(profile, request.profile, job);
  }
}

}  // namespace dlrun::inspect
