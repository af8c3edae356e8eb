#include <algorithm>

#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {
namespace {

// Releases differ in whether they print a plugin's "task/".
bool uses_cgroups(const Record& config, const char* plugin) {
  return config[plugin].find("cgroup") != std::string::npos;
}

// cgroup.conf's settings do nothing without task/cgroup.
bool constrains(const Record& config, const char* setting) {
  return uses_cgroups(config, "TaskPlugin") && config[setting] == "yes";
}

}  // namespace

Findings check_cgroup_settings(const SlurmSite& site) {
  const Record& config = site.config;
  const auto set = [&](const char* setting) {
    const bool has_plugin = uses_cgroups(config, "TaskPlugin");
    return fmt::format("set {}=yes in cgroup.conf{}", setting,
                       has_plugin ? "" : ", and TaskPlugin=task/affinity,task/cgroup in slurm.conf");
  };
  const bool has_gpus = std::ranges::any_of(site.nodes, [](const SlurmNode& node) { return node.gpus > 0; });
  Findings findings;
  if (!constrains(config, "ConstrainCores")) {
    findings.push_back(warning("no cgroup holds a step to its cores, so ranks on part of a node are not bound",
                               set("ConstrainCores")));
  }
  if (has_gpus && !constrains(config, "ConstrainDevices")) {
    findings.push_back(
        warning("no cgroup holds a step to its GPUs, so a job can open those of another", set("ConstrainDevices")));
  }
  if (!uses_cgroups(config, "ProctrackType")) {
    findings.push_back(warning("no cgroup tracks a step's processes, so one that detaches outlives its job",
                               "set ProctrackType=proctrack/cgroup in slurm.conf"));
  }
  if (findings.empty()) {
    findings.push_back(
        ok(has_gpus ? "cgroups hold a step's processes, cores and GPUs" : "cgroups hold a step's processes and cores"));
  }
  return findings;
}

Findings check_step_cgroup(const Record& config, const std::vector<int>& step_cpus) {
  if (!constrains(config, "ConstrainCores")) return {};
  if (!step_cpus.empty()) return {ok("a step has a cpuset cgroup")};
  return {warning("the controller has ConstrainCores=yes, but a step has no cpuset cgroup",
                  "give the node the controller's slurm.conf and cgroup.conf, and restart its slurmd")};
}

}  // namespace dlrun::doctor
