#include "supervise/launch/log_directory.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "clusters/slurm/slurm.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun {
namespace {

// Of two rows for a pattern, the first whose variable is set counts.
constexpr std::array<std::pair<std::string_view, const char*>, 9> kPatterns{{{"%j", "SLURM_JOB_ID"},
                                                                             {"%j", "PBS_JOBID"},
                                                                             {"%j", "LSB_JOBID"},
                                                                             {"%x", "SLURM_JOB_NAME"},
                                                                             {"%u", "SLURM_JOB_USER"},
                                                                             {"%u", "USER"},
                                                                             {"%A", "SLURM_ARRAY_JOB_ID"},
                                                                             {"%A", "SLURM_JOB_ID"},
                                                                             {"%a", "SLURM_ARRAY_TASK_ID"}}};

std::string fill_in_patterns(std::string_view text, const Environment& job) {
  std::string filled;
  while (!text.empty()) {
    const auto* const found = std::ranges::find_if(
        kPatterns, [&](const auto& row) { return text.starts_with(row.first) && job.contains(row.second); });
    filled += found != kPatterns.end() ? job.at(found->second) : text.substr(0, 1);
    text.remove_prefix(found != kPatterns.end() ? found->first.size() : 1);
  }
  return filled;
}

}  // namespace

Environment job_variables(const Environment& environment) {
  Environment variables;
  for (const auto& [pattern, name] : kPatterns) {
    if (const auto value = lookup(environment, name)) variables[name] = *value;
  }
  return variables;
}

std::string run_directory(const Launch& launch, const std::string& run_name, Environment job) {
  job.merge(job_variables(launch.environment()));
  const std::string given = fill_in_patterns(launch.options().log_dir, job);
  if (!given.empty()) return std::filesystem::absolute(given).lexically_normal() / run_name;
  if (!launch.output.needs_log_directory()) return "";
  return fmt::format("{}/dlrun-{}", lookup(launch.environment(), "TMPDIR").value_or("/tmp"), run_name);
}

std::optional<std::string> describe_log_trouble(const Launch& launch) {
  const std::string& given = launch.options().log_dir;
  if (given.empty()) return std::nullopt;
  const std::string directory = std::filesystem::path(run_directory(launch, "run")).parent_path();
  if (slurm::is_lost_with_container(directory, launch.environment())) {
    return fmt::format(
        "the logs in {0} will go with this container; to keep them, mount a directory there, as with pyxis: "
        "--container-mounts=HOST_DIRECTORY:{0}",
        printable(directory));
  }
  Environment job = job_variables(launch.environment());
  if (launch.environment().contains(slurm::kHandedOver))
    job.insert({{"SLURM_JOB_ID", ""}, {"SLURM_JOB_NAME", ""}});  // Yet to come.
  const std::string filled = fill_in_patterns(given, job);
  for (const auto& [pattern, name] : kPatterns) {
    if (filled.find(pattern) == std::string::npos) continue;
    return fmt::format("{} is not set, so {} stays in the name of the log directory", name, pattern);
  }
  return std::nullopt;
}

}  // namespace dlrun
