#include "dlrun/slurm/step_variables.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun::slurm {
namespace {

constexpr std::string_view kOptionPrefix = "SLURM_DL_OPTION_";
constexpr const char* kRelease = "SLURM_DL_RELEASE";
constexpr const char* kHosts = "SLURM_DL_HOSTS";
constexpr const char* kRankCounts = "SLURM_DL_RANK_COUNTS";
constexpr const char* kMasterAddress = "SLURM_DL_MASTER_ADDRESS";
constexpr const char* kAddresses = "SLURM_DL_ADDRESSES";
constexpr const char* kScattered = "SLURM_DL_SCATTERED";
constexpr const char* kUnmanagedGpus = "SLURM_DL_UNMANAGED_GPUS";
constexpr const char* kInPyxis = "SLURM_DL_IN_PYXIS";
constexpr const char* kReportTo = "SLURM_DL_REPORT_TO";
constexpr const char* kPorts = "SLURM_DL_PORTS";

}  // namespace

Environment step_to_variables(const Step& step) {
  const auto [hosts, rank_counts] = fold_nodes(step.nodes);
  Environment variables{{kRelease, own_release()},           {kHosts, hosts},
                        {kRankCounts, rank_counts},          {kMasterAddress, step.master_address},
                        {kPorts, format_ranges(step.ports)}, {kRunIdVariable, step.run_id}};
  std::vector<std::string> addresses;
  for (const Node& node : step.nodes) addresses.push_back(node.address);
  variables[kAddresses] = addresses.at(0).empty() ? "" : fold_hosts(addresses);
  variables[kScattered] = step.in_blocks ? "" : "1";
  variables[kUnmanagedGpus] = step.gpus_are_unmanaged ? "1" : "";
  variables[kReportTo] = step.report_to;
  variables[kInPyxis] = step.is_in_pyxis ? "1" : "";
  for (const auto& [name, setting] : step.settings) variables[variable_name(kOptionPrefix, name)] = setting.value;
  return variables;
}

Step step_from_variables(const Environment& environment) {
  // 0.1.0 names no release, but its variables are those of protocol 2.
  if (const auto conflict =
          find_release_conflict(lookup(environment, kRelease).value_or("dlrun 0.1.0 protocols 2-2"))) {
    throw failure("srun's plugin {} on {}; ask your admin to install the same release on all hosts", *conflict,
                  local_host_name());
  }
  Step step{.settings = settings_from_variables(environment, kOptionPrefix),
            .nodes = expand_nodes(require(environment, kHosts), require(environment, kRankCounts)),
            .master_address = require(environment, kMasterAddress),
            .ports = parse_ranges(require(environment, kPorts), kMaxPort).value_or(std::vector<int>()),
            .run_id = require(environment, kRunIdVariable)};
  const auto damaged = [] {
    return failure("the {}* variables are damaged; only the plugin may set them", kStepVariablePrefix);
  };
  if (step.ports.empty()) throw damaged();
  step.in_blocks = !lookup(environment, kScattered);
  step.gpus_are_unmanaged = lookup(environment, kUnmanagedGpus).has_value();
  step.report_to = lookup(environment, kReportTo).value_or("");
  step.is_in_pyxis = lookup(environment, kInPyxis).has_value();
  if (const auto list = lookup(environment, kAddresses)) {
    const auto addresses = expand_hosts(*list);
    if (addresses.size() != step.nodes.size()) throw damaged();
    for (std::size_t i = 0; i < step.nodes.size(); ++i) {
      if (step.nodes[i].rank_count > kMaxPort) throw damaged();
      step.nodes[i].address = addresses.at(i);
      step.nodes[i].ports.assign(step.ports.begin() + 1, step.ports.end());
      step.nodes[i].ports.resize(step.nodes[i].rank_count);
    }
  }
  return step;
}

std::vector<std::string> unknown_step_settings(const Environment& environment) {
  Environment sent = environment;
  for (const OptionSpec& spec : option_table()) sent.erase(variable_name(kOptionPrefix, spec.name));
  std::vector<std::string> flags;
  for (const auto& [variable, value] : sent) {
    if (!variable.starts_with(kOptionPrefix)) continue;
    std::string& flag = flags.emplace_back(kSrunFlagPrefix);
    for (const unsigned char c : variable.substr(kOptionPrefix.size())) {
      flag += c == '_' ? '-' : static_cast<char>(std::tolower(c));
    }
  }
  return flags;
}

MasterFacts master_facts(const Step& step) {
  return {.host = step.nodes.at(0).host,
          .several_hosts = step.nodes.size() > 1,
          .nodes = &step.nodes,
          .reachable_name = [name = step.master_address] { return name; },
          .default_port = step.ports.at(0)};
}

Rank task_rank(const Environment& environment, const std::vector<Node>& nodes) {
  Rank rank{.global = require_number(environment, "SLURM_PROCID"),
            .local = require_number(environment, "SLURM_LOCALID"),
            .node = require_number(environment, "SLURM_NODEID")};
  // Slurm numbers nodes by name and we by rank, which differs under an arbitrary distribution.
  const std::string host = require(environment, "SLURMD_NODENAME");
  if (static_cast<std::size_t>(rank.node) < nodes.size() && nodes[rank.node].host == host) return rank;
  const auto found = std::find_if(nodes.begin(), nodes.end(), [&](const Node& node) { return node.host == host; });
  if (found == nodes.end()) throw failure("{} runs a task, but is not among the step's nodes", quote(host));
  rank.node = static_cast<int>(found - nodes.begin());
  return rank;
}

}  // namespace dlrun::slurm
