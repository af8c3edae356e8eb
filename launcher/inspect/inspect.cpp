#include "inspect/inspect.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <thread>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"
#include "inspect/find_job.hpp"
#include "inspect/history_view.hpp"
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

// The last run's summary.json, with the history added.
void print_history(const History& history, bool as_json) {
  Json summary = history.runs.back().summary;
  if (as_json) summary.set("history", describe_history(history, /*is_live=*/false));
  print(as_json ? summary.dump() + "\n" : show_history(history, /*is_live=*/false));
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

// A job's first attempt has no history worth its lines.
std::string show_running_job(const JobEvidence& job, const std::optional<History>& history,
                             const InspectRequest& request) {
  if (request.json) {
    return show_job(job, request.sample, true, history ? describe_history(*history, /*is_live=*/true) : Json());
  }
  const bool has_past = history && (history->runs.size() > 1 || history->runs[0].attempts.size() > 1);
  return (has_past ? show_history(*history, /*is_live=*/true) + "\n" : "") + show_job(job, request.sample, false, {});
}

// `history` is shown once, before the first look.
void look_into(const std::string& name, std::optional<History> history, const InspectRequest& request) {
  const Question question{.sample = request.sample};
  const FileDescriptor profile = request.profile.empty() ? FileDescriptor() : open_profile(request.profile);
  const bool redraws = request.watch && !request.json && ::isatty(STDOUT_FILENO) == 1;
  for (bool is_first = true; is_first || request.watch; is_first = false) {
    if (!is_first && request.sample == Duration(0)) std::this_thread::sleep_for(kWatchInterval);
    JobEvidence job;
    try {
      job = ask_job(name, question, request.environment);
    } catch (const JobHasNoRanks& error) {
      if (is_first && !history) throw;
      if (history) print_history(*history, request.json);
      say(error.what());
      if (error.has_ended() || history) return;
      std::this_thread::sleep_for(kWatchInterval);
      continue;
    }
    const char* const between = is_first || request.json ? "" : "\n";
    print((redraws ? "\x1b[H\x1b[2J" : between) + show_running_job(job, std::exchange(history, {}), request));
    if (profile) save_profile(profile, request.profile, job);
  }
}

}  // namespace

void run_inspection(const InspectRequest& request) {
  if (names_directory(request.job)) {
    const History history = read_history(request.job);
    if (history.runs.back().status == "running") {
      look_into(history.runs.back().directory, history, request);
    } else {
      print_history(history, request.json);
    }
  } else if (!request.job.empty()) {
    look_into(request.job, std::nullopt, request);
  } else if (const auto running = list_running_jobs(request.environment); running.size() == 1) {
    look_into(running[0].id, std::nullopt, request);
  } else {
    print(show_job_list(running, request.json));
  }
}

}  // namespace dlrun::inspect
