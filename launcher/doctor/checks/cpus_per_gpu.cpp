#include <algorithm>

#include "dlrun/base/text.hpp"
#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {
namespace {

// From JobDefaults, such as "DefCpuPerGPU=4,DefMemPerGPU=1000".
std::optional<int> default_cpus(std::string job_defaults) {
  std::ranges::replace(job_defaults, ',', ' ');
  return parse_number(Record::from_words(job_defaults)["DefCpuPerGPU"], 1);
}

// The node with the fewest CPUs for each GPU. Null if none has a GPU.
const SlurmNode* tightest_node(const SlurmSite& site, const Partition& partition) {
  const SlurmNode* tightest = nullptr;
  for (const SlurmNode& node : site.nodes) {
    if (node.gpus == 0 || !partition.has(node)) continue;
    if (tightest == nullptr || node.cpus / node.gpus < tightest->cpus / tightest->gpus) tightest = &node;
  }
  return tightest;
}

}  // namespace

Findings check_cpus_per_gpu(const SlurmSite& site) {
  Findings findings;
  for (const Partition& partition : site.partitions) {
    const SlurmNode* node = tightest_node(site, partition);
    if (node == nullptr) continue;
    auto cpus = default_cpus(partition.job_defaults);
    if (!cpus) cpus = default_cpus(site.config["JobDefaults"]);
    const int most = node->cpus / node->gpus;
    const std::string fix =
        fmt::format("write DefCpuPerGPU={} on the line PartitionName={} of slurm.conf", most, partition.name);
    if (!cpus && most <= 1) {
      findings.push_back(ok(fmt::format("partition {} has no second CPU to give each GPU", partition.name)));
    } else if (!cpus) {
      findings.push_back(warning(
          fmt::format(
              "partition {} has no DefCpuPerGPU, so a rank gets one hardware thread unless its user asks for more",
              partition.name),
          fix));
    } else if (*cpus > most) {
      findings.push_back(fault(
          fmt::format("partition {} has DefCpuPerGPU={}, but {} has {} for {}, so a job for all of them is refused",
                      partition.name, *cpus, node->name, counted(node->cpus, "CPU"), counted(node->gpus, "GPU")),
          most > 0 ? fix : "remove DefCpuPerGPU from slurm.conf"));
    } else {
      findings.push_back(ok(fmt::format("partition {} has DefCpuPerGPU={}", partition.name, *cpus)));
    }
  }
  if (findings.empty()) findings.push_back(skipped("no partition has GPUs"));
  return findings;
}

}  // namespace dlrun::doctor
