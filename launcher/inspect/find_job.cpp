#include "inspect/find_job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "dlrun/base/command.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/probe/node_evidence.hpp"
#include "dlrun/probe/step_evidence.hpp"
#include "inspect/inspect.hpp"
#include "inspect/local_runs.hpp"

namespace dlrun::inspect {
namespace {

constexpr Duration kSqueueTimeout = std::chrono::seconds(30);

struct SlurmJob {
  std::string id;     // A number, also for a task of an array.
  std::string shown;  // As squeue lists it.
  std::string state;
  std::string hosts;
  std::string name;

  // 4711 stands for all of 4711+0 and 4711+1.
  bool is_named(std::string_view job) const {
    return id == job || shown == job || shown.starts_with(std::string(job) + "+");
  }
};

// Without its configuration file, squeue complains at once and then tries again for a minute.
std::string ask_squeue(const Environment& environment) {
  std::vector<std::string> command{"env"};
  for (const auto& [name, value] : environment) {
    if (name.starts_with("SQUEUE_")) command.push_back("--unset=" + name);  // They would hide jobs.
  }
  command.insert(command.end(),
                 {"squeue", "--noheader", "--all", fmt::format("--user={}", ::getuid()), "--format=%A|%i|%T|%N|%j"});
  const auto [squeue, output] = start_command(command, environ, /*errors_too=*/true);
  const auto deadline = Clock::now() + kSqueueTimeout;
  std::string text = read_to_end(output.get(), 0, deadline).value_or("squeue: error: no answer");
  if (text.find("squeue: error: s_p_parse_file") == std::string::npos)
    text += read_to_end(output.get(), 64 << 20, deadline).value_or("");
  if (squeue != 0 && ::kill(squeue, SIGKILL) == 0) ::waitpid(squeue, nullptr, 0);
  return text;
}

// None where there is no Slurm. If squeue fails, `trouble` gets its words, to go on from a message.
std::vector<SlurmJob> list_slurm_jobs(const Environment& environment, std::string& trouble) {
  if (!is_on_path("squeue", environment)) return {};
  const std::string text = ask_squeue(environment);
  std::vector<SlurmJob> jobs;
  for (const auto line : split(text, '\n')) {
    const auto fields = split(line, '|');
    if (fields.size() < 5) continue;
    jobs.push_back({std::string(fields[0]), std::string(fields[1]), lower_case(fields[2]), std::string(fields[3]),
                    std::string(fields[4])});
  }
  if (jobs.empty() && !trim(text).empty()) trouble = "; squeue said " + quote(split(text, '\n').at(0));
  return jobs;
}

// A run under Slurm is named for its job, as 4711 or 4711-0.
std::string_view slurm_job_of(std::string_view run) { return run.substr(0, run.find_first_not_of("0123456789")); }

JobEvidence choose_run(std::vector<JobEvidence> runs, const std::string& job) {
  if (runs.size() == 1) return std::move(runs[0]);
  std::vector<std::string> names;
  for (const JobEvidence& run : runs) {
    const bool is_shared = std::ranges::count(runs, run.name, &JobEvidence::name) > 1;
    if (names.size() < 10) names.push_back(printable(is_shared ? run.run : run.name));
  }
  throw usage_error("job {} has {}; give one of them: {}", printable(job), counted(runs.size(), "run"),
                    join(names, ", "));
}

JobEvidence ask_slurm_job(const std::vector<SlurmJob>& parts, const std::string& name, Question question,
                          const Environment& environment) {
  StepQuestion step{
      .question = question, .environment = environment, .program = {link_target("/proc/self/exe"), kAnswerFlag}};
  for (const SlurmJob& part : parts) {
    if (part.state != "running") {
      throw JobHasNoRanks(part.state == "completing",
                          fmt::format("job {} is {}, so its ranks cannot be asked", part.shown, part.state));
    }
    JobNodes& job = step.jobs.emplace_back(JobNodes{part.id, expand_hosts(part.hosts)});
    if (const auto names = split(part.shown, '+'); names.size() == 2) {
      job.leader = names[0];
      job.group = parse_number(names[1]).value_or(0);
    }
  }
  StepAnswers answers = ask_job_nodes(step);
  const bool is_whole_job = parts[0].is_named(name);
  const bool has_exact = std::ranges::count(answers.runs, name, &JobEvidence::run) > 0;
  const std::string step_name = parts[0].id + name.substr(std::min(name.find('.'), name.size()));
  std::erase_if(answers.runs, [&](const JobEvidence& run) {
    return has_exact ? run.run != name : !is_whole_job && run.name != step_name;
  });
  if (!answers.runs.empty()) return choose_run(std::move(answers.runs), name);
  if (!answers.silent_hosts.empty()) {
    throw JobHasNoRanks(false, fmt::format("found no ranks of job {}, and got no answer from {}{}", printable(name),
                                           name_hosts(answers.silent_hosts),
                                           answers.complaint.empty() ? "" : ": " + quote(answers.complaint)));
  }
  throw JobHasNoRanks(false, fmt::format("job {} has no ranks that dlrun or srun --dl-framework has started just now",
                                         printable(name)));
}

}  // namespace

bool is_slurm_id(std::string_view name) {
  name = name.substr(0, name.find(".batch"));
  return !slurm_job_of(name).empty() && name.find_first_not_of("0123456789._+") == std::string_view::npos;
}

std::vector<RunningJob> list_running_jobs(const Environment& environment) {
  std::vector<RunningJob> jobs;
  std::string trouble;
  const auto in_slurm = list_slurm_jobs(environment, trouble);
  for (const SlurmJob& job : in_slurm) {
    const std::string id = job.shown.substr(0, job.shown.find('+'));
    if (job.state != "running" || std::ranges::count(jobs, id, &RunningJob::id) > 0) continue;
    jobs.push_back({id, printable(fmt::format("{:.40} on {:.60}", job.name, job.hosts))});
  }
  for (const JobEvidence& run : list_local_runs()) {
    if (std::ranges::count(in_slurm, slurm_job_of(run.name), &SlurmJob::id) > 0) continue;
    jobs.push_back({run.run, counted(run.world_size, "rank")});
  }
  if (jobs.empty()) {
    throw JobHasNoRanks(
        true,
        fmt::format(
            "you have no running job in Slurm or on {}; outside Slurm, run this on the host where you started dlrun{}",
            local_host_name(), trouble));
  }
  return jobs;
}

JobEvidence ask_job(const std::string& name, Question question, const Environment& environment) {
  std::string trouble;
  auto local = list_local_runs();
  std::erase_if(local, [&](const JobEvidence& run) { return run.run != name && run.name != name; });
  if (!slurm_job_of(name).empty() && (local.empty() || is_slurm_id(name))) {
    auto parts = list_slurm_jobs(environment, trouble);
    const auto job = is_slurm_id(name) ? std::string_view(name).substr(0, name.find('.')) : slurm_job_of(name);
    std::erase_if(parts, [&](const SlurmJob& part) { return !part.is_named(job); });
    if (!parts.empty()) return ask_slurm_job(parts, name, question, environment);
  }
  if (local.empty()) {
    throw JobHasNoRanks(true, fmt::format("{} is no running job of yours, in Slurm or on {}; dlrun --inspect alone "
                                          "lists those, and a log directory shows one that has ended{}",
                                          quote(name), local_host_name(), trouble));
  }
  JobEvidence job = ask_local_run(choose_run(std::move(local), name).run, question);
  if (job.ranks.empty() && job.silent_hosts.empty()) {
    throw JobHasNoRanks(
        false, fmt::format("{} has no ranks just now; it waits for its nodes, or to restart", printable(name)));
  }
  return job;
}

}  // namespace dlrun::inspect
