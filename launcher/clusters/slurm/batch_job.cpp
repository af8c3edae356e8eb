#include "clusters/slurm/batch_job.hpp"

#include <sys/wait.h>

#include <charconv>
#include <csignal>
#include <thread>

#include "dlrun/base/command.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/hand_over.hpp"

namespace dlrun::slurm {
namespace {

// Each has a line to itself, and may hold spaces.
constexpr std::string_view kFreeTextFields =
    "Comment AdminComment SystemComment Extra Command SubmitLine WorkDir StdIn StdOut StdErr";

constexpr std::string_view kIsNotOnPath = " is not on PATH";

}  // namespace

BatchJob::BatchJob(std::string_view text) {
  for (const auto line : split(text, '\n')) {
    auto words = split_words(line);
    if (words.empty()) continue;
    const auto first_name = words[0].substr(0, words[0].find('='));
    if (first_name == "JobId" && fields_.contains("JobId")) break;  // Another component of a heterogeneous job.
    if (is_among_words(first_name, kFreeTextFields)) words = {trim(line)};
    for (const auto word : words) {
      const auto equals = word.find('=');
      if (word.starts_with("JobName=")) break;  // The rest of the line is the name.
      if (equals != std::string_view::npos) fields_.emplace(word.substr(0, equals), word.substr(equals + 1));
    }
  }
  if (!fields_.contains("JobState")) throw failure("scontrol said {}", quote(trim(text)));
}

std::string BatchJob::field(std::string_view name) const {
  const auto found = fields_.find(name);
  return found == fields_.end() || found->second == "(null)" ? "" : found->second;
}

std::vector<std::string> BatchJob::hosts(std::string_view name) const {
  return field(name).empty() ? std::vector<std::string>() : expand_hosts(field(name));
}

bool BatchJob::is_running() const {
  return is_among_words(field("JobState"), "RUNNING SUSPENDED STOPPED CONFIGURING SIGNALING RESIZING");
}

int BatchJob::restarts() const { return parse_number(field("Restarts")).value_or(0); }

std::optional<WallTime> BatchJob::time_of(std::string_view name) const {
  const std::string text = field(name);
  std::time_t seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  const bool is_time = seconds > 0 && seconds <= UINT32_MAX;
  return is_time ? std::optional(std::chrono::system_clock::from_time_t(seconds)) : std::nullopt;
}

std::optional<WallTime> BatchJob::end() const {
  return time_limit() || is_preempted() ? time_of("EndTime") : std::nullopt;
}

std::optional<Duration> BatchJob::time_limit() const { return parse_duration(field("TimeLimit")); }

std::string run_slurm_command(std::vector<std::string> command, const Environment& environment, Duration timeout) {
  std::vector<std::string> variables{"SLURM_TIME_FORMAT=%s"};
  for (const auto& [name, value] : for_helper_step(environment)) {
    if (!is_among_words(name.substr(0, name.find('_')), "SBATCH SCONTROL")) variables.push_back(name + "=" + value);
  }
  const std::string program = command.at(0);
  // We ask most when Slurm is sending SIGTERM, and some sites have it signal every process.
  const auto [child, output] =
      start_command(std::move(command), to_pointers(variables).data(), /*errors_too=*/true, SIGTERM);
  if (child == 0) return program + std::string(kIsNotOnPath);
  const auto text = read_to_end(output.get(), 16 << 20, Clock::now() + timeout);
  if (!text) ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);  // An event loop may reap it first, so its status tells nothing.
  return text.value_or("nothing within " + format_duration(timeout));
}

std::string own_job_id(const Environment& environment) {
  const auto array = lookup(environment, "SLURM_ARRAY_JOB_ID");
  const auto task = lookup(environment, "SLURM_ARRAY_TASK_ID");
  const std::string id = require(environment, "SLURM_JOB_ID");
  // Any other job can go by its plain id, also one that has inherited these variables from its submitter.
  return array == id && task ? id + "_" + *task : id;
}

int own_restart_count(const Environment& environment) {
  return parse_number(lookup(environment, "SLURM_RESTART_COUNT").value_or("")).value_or(0);
}

BatchJob ask_own_job(const Environment& environment, Duration timeout) {
  return BatchJob(run_slurm_command({"scontrol", "show", "job", own_job_id(environment)}, environment, timeout));
}

BatchJob wait_for_own_job(const Environment& environment) {
  const auto deadline = Clock::now() + kLongestOutage;
  for (;; std::this_thread::sleep_for(std::chrono::seconds(2))) {
    try {
      return ask_own_job(environment);
    } catch (const Error& error) {
      const std::string_view said = error.what();
      const auto is_said = [&](std::string_view words) { return said.find(words) != std::string_view::npos; };
      if (is_said("Invalid job id") || is_said(kIsNotOnPath) || Clock::now() > deadline) throw;
    }
  }
}

bool is_making_way(const Environment& environment) {
  const BatchJob job = ask_own_job(environment, std::chrono::seconds(3));
  return job.is_preempted() || job.restarts() > own_restart_count(environment);
}

std::optional<std::string> find_warning_signal(const Environment& environment) {
  if (auto value = lookup(environment, kJobHasSignal)) return value == "1" ? "" : value;
  if (auto value = lookup(environment, "SBATCH_SIGNAL")) return value;
  return find_option_in_script("--signal", environment);
}

std::optional<std::string> find_option_in_script(std::string_view name, const Environment& environment) {
  if (!is_in_job(environment)) return std::nullopt;
  return read_sbatch_option(
      name,
      run_slurm_command({"scontrol", "write", "batch_script", require(environment, "SLURM_JOB_ID"), "-"}, environment));
}

std::optional<std::string> read_sbatch_option(std::string_view name, std::string_view script) {
  std::optional<std::string> value;
  for (const auto line : split(script, '\n')) {
    if (!trim(line).empty() && !trim(line).starts_with('#')) break;  // sbatch reads no further.
    if (!line.starts_with("#SBATCH")) continue;
    std::string options(line.substr(0, line.find('#', 1)));
    std::erase_if(options, [](char c) { return c == '"' || c == '\''; });
    const auto words = split_words(options);
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i].starts_with(std::string(name) + "=")) value = words[i].substr(words[i].find('=') + 1);
      if (words[i] == name && i + 1 < words.size()) value = words[i + 1];
    }
  }
  return value;
}

}  // namespace dlrun::slurm
