#include "supervise/requeue/requeue_plan.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "supervise/requeue/kept_output.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kUsualLead = 5min;  // But at most a quarter of the time limit.
constexpr Duration kSlurmsUsualLead = 60s;
constexpr Duration kLongestLikelyLead = 15min;

// slurmctld looks at time limits every 30 s, and sends a warning at the last look before it is due.
constexpr Duration kSlurmIsEarlyBy = 35s;
constexpr Duration kClocksDifferBy = 30s;

// "B:USR1@120" is for the batch script alone.
bool is_for_batch_script(std::string_view value) {
  const auto colon = value.find(':');
  return colon != std::string_view::npos && lower_case(value.substr(0, colon)).find('b') != std::string::npos;
}

std::optional<SaveSignal> parse_slurms_signal(std::string_view value) {
  auto signal = parse_save_signal(value.substr(value.find(':') + 1));
  if (signal && !signal->lead) signal->lead = kSlurmsUsualLead;
  return signal;
}

bool batch_script_dies_of(std::string_view slurms_signal, const Environment& environment) {
  const auto signal = parse_slurms_signal(slurms_signal);
  const std::string script = lookup(environment, "SLURM_TASK_PID").value_or("");
  if (!signal || signal->number == 0 || !is_for_batch_script(slurms_signal) || script == std::to_string(::getpid())) {
    return false;
  }
  const std::string status = file_text(fmt::format("/proc/{}/status", script));
  const auto mask = [&](std::string_view name) { return std::strtoull(field(status, name).c_str(), nullptr, 16); };
  return (((mask("SigCgt:") | mask("SigIgn:")) >> (signal->number - 1)) & 1) == 0;
}

slurm::BatchJob require_batch_job(const Launch& launch, const Cluster& cluster) {
  const Environment& environment = launch.environment();
  const std::string& option = launch.settings.at("requeue").origin;
  const auto outside = usage_error("{} works only in a batch job; put this line in a script for sbatch", option);
  if (!slurm::has_allocation(environment)) throw Error(outside);
  const bool is_task = slurm::is_in_step(environment) && !environment.contains(slurm::kHandedOver);
  if (is_task || std::holds_alternative<Rendezvous>(cluster.start)) {
    const auto refusal = usage_error(
        "{} needs one dlrun for the whole job; run it in the batch script, with no srun before it and no --node-rank "
        "or --rdzv-endpoint",
        option);
    const bool is_first = lookup(environment, "SLURM_PROCID").value_or("0") == "0";
    throw is_first ? Error(refusal) : Error(kExitUsage, "");
  }
  std::optional<slurm::BatchJob> job;
  try {
    job = slurm::wait_for_own_job(environment);
  } catch (const Error& error) {
    throw failure("{} must ask Slurm about this job, but {}", option, error.what());
  }
  if (job->field("BatchFlag") == "0") throw Error(outside);
  if (job->field("Requeue") == "0") {
    throw usage_error(
        "{} cannot work, since Slurm will not requeue job {}: it has --no-requeue, or the site has JobRequeue=0; add "
        "#SBATCH --requeue",
        option, slurm::own_job_id(environment));
  }
  return *std::move(job);
}

// SLURM_OPEN_MODE alone proves nothing, since a job inherits it from the job that submits it.
bool surely_appends(const Environment& environment) {
  if (lookup(environment, "SLURM_OPEN_MODE").value_or("").starts_with('t')) return false;
  auto mode = lookup(environment, "SBATCH_OPEN_MODE");
  if (!mode) mode = slurm::find_option_in_script("--open-mode", environment);
  return mode ? lower_case(*mode).starts_with('a') : slurm::appends_output();
}

std::vector<std::string> find_output_at_risk(const slurm::BatchJob& job, const Environment& environment) {
  if (surely_appends(environment)) return {};
  std::vector<std::string> files;
  for (const auto& [name, fd] : {std::pair("StdOut", STDOUT_FILENO), std::pair("StdErr", STDERR_FILENO)}) {
    std::string path = job.field(name);
    // scontrol fills in only some patterns.
    if (path.find('%') != std::string::npos) {
      path = link_target(fmt::format("/proc/{}/fd/{}", lookup(environment, "SLURM_TASK_PID").value_or("self"), fd));
    }
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored) && std::ranges::count(files, path) == 0) files.push_back(path);
  }
  return files;
}

void announce_plan(const Launch& launch, const RequeuePlan& plan, bool script_dies_of_signal) {
  const SaveSchedule& schedule = plan.schedule;
  const int restarts = slurm::own_restart_count(plan.environment);
  const std::string when =
      plan.job.time_limit() ? format_duration(schedule.ask) + " before the time limit" : "if the job is pre-empted";
  say(fmt::format("allocation {} of at most {}; the ranks get {} {}", restarts + 1,
                  std::max(restarts, plan.options.requeues) + 1LL, signal_name(schedule.signal), when));
  if (restarts > 0) return;
  if (const Setting& option = launch.settings.at("requeue"); option.value == "1" && option.origin == "DLRUN_REQUEUE") {
    say("DLRUN_REQUEUE=1 allows one requeue; for more, set it to on or to a larger number");
  }
  if (script_dies_of_signal) {
    say("the batch script has no trap for its --signal=B:, so the job is requeued before that comes; leave B: out");
  }
  if (!plan.output_files.empty() && lookup(plan.environment, "SLURM_OPEN_MODE") != "a") {
    say(fmt::format("Slurm empties {} at a requeue, so dlrun keeps a copy; #SBATCH --open-mode=append spares that",
                    printable(base_name(plan.output_files[0]))));
  }
}

}  // namespace

bool SaveSchedule::is_warning(int number, Duration before_end, bool may_be_slurms) const {
  if (slurms) return number == slurms->number && before_end <= *slurms->lead + kSlurmIsEarlyBy + kClocksDifferBy;
  // The job may have a --signal from sbatch's command line. People seldom end a job with SIGUSR1 or SIGUSR2.
  const bool is_users = number == SIGUSR1 || number == SIGUSR2;
  const Duration lead = is_users ? std::max(ask, std::min(kLongestLikelyLead, time_limit / 2)) : ask;
  return may_be_slurms && before_end <= lead + kSlurmIsEarlyBy;
}

SaveSchedule make_schedule(const ScheduleFacts& facts) {
  SaveSchedule schedule{.signal = facts.frameworks_signal,
                        .slurms = parse_slurms_signal(facts.slurms_signal),
                        .time_limit = facts.time_limit.value_or(Duration::max())};
  Duration lead = std::min<Duration>(kUsualLead, std::chrono::floor<std::chrono::seconds>(schedule.time_limit / 4));
  for (const SaveSignal& given : {schedule.slurms.value_or(SaveSignal()), facts.option}) {
    if (given.number != 0) schedule.signal = given.number;
    lead = given.lead.value_or(lead);
  }
  const Duration script_ends = facts.script_dies_of_signal ? *schedule.slurms->lead + kSlurmIsEarlyBy : 0ms;
  schedule.ask = script_ends + lead;
  schedule.stop_waiting = script_ends + std::min<Duration>(lead / 4, 15s);
  return schedule;
}

RequeuePlan plan_requeue(Launch& launch, const Cluster& cluster) {
  const slurm::BatchJob job = require_batch_job(launch, cluster);
  Environment& environment = launch.query.environment;
  // Slurm sets this only after a requeue, so until then it may be that of the job which submitted this one.
  if (job.restarts() == 0) environment.erase("SLURM_RESTART_COUNT");
  auto output_files = find_output_at_risk(job, environment);
  for (const std::string& path : output_files) restore_output(path, slurm::own_job_id(environment));

  const std::string slurms_signal = slurm::find_warning_signal(environment).value_or("");
  const ScheduleFacts facts{launch.options().save_signal, framework_needs(launch.options()).save_signal, slurms_signal,
                            job.time_limit(), batch_script_dies_of(slurms_signal, environment)};
  const SaveSchedule schedule = make_schedule(facts);
  if (schedule.ask >= schedule.time_limit && facts.script_dies_of_signal) {
    throw usage_error(
        "--signal={} would kill the batch script, which has no trap for it, before the ranks can save; leave B: out",
        slurms_signal);
  }
  if (schedule.ask >= schedule.time_limit) {
    throw usage_error(
        "the ranks would be asked to save {} before the end of a job that has only {}; ask for more time, or give a "
        "shorter one with {}=@DURATION",
        format_duration(schedule.ask), format_duration(schedule.time_limit), launch.options().flag("save-signal"));
  }
  launch.query.options.save_signal.number = schedule.signal;
  launch.given["save-signal"] = {signal_name(schedule.signal), launch.options().flag("save-signal")};
  // For srun's own --output.
  if (slurm::own_restart_count(environment) > 0) environment.try_emplace("SLURM_OPEN_MODE", "a");

  RequeuePlan plan{environment, launch.options(), job, job, schedule, std::move(output_files)};
  announce_plan(launch, plan, facts.script_dies_of_signal);
  return plan;
}

}  // namespace dlrun
