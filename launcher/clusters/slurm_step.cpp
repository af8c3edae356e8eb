#include "dlrun/slurm_step.hpp"

#include <algorithm>

#include "dlrun/error.hpp"
#include "dlrun/hostlist.hpp"
#include "dlrun/network.hpp"
#include "dlrun/text.hpp"

namespace dlrun::slurm {
namespace {

constexpr std::string_view kOptionPrefix = "SLURM_DL_OPTION_";
constexpr const char* kHosts = "SLURM_DL_HOSTS";
constexpr const char* kRankCounts = "SLURM_DL_RANK_COUNTS";
constexpr const char* kMasterAddress = "SLURM_DL_MASTER_ADDRESS";
constexpr const char* kPorts = "SLURM_DL_PORTS";

}  // namespace

Environment step_to_variables(const Step& step) {
  std::vector<std::string> hosts;
  std::vector<int> counts;
  for (const auto& node : step.nodes) {
    hosts.push_back(node.host);
    counts.push_back(node.rank_count);
  }
  Environment variables{{kHosts, fold_hosts(hosts)},
                        {kRankCounts, fold_counts(counts)},
                        {kMasterAddress, step.master_address},
                        {kPorts, format_ranges(step.ports)},
                        {kRunIdVariable, step.run_id}};
  for (const auto& [name, setting] : step.settings) variables[variable_name(kOptionPrefix, name)] = setting.value;
  return variables;
}

Step step_from_variables(const Environment& environment) {
  Step step{.settings = settings_from_variables(environment, kOptionPrefix),
            .master_address = require(environment, kMasterAddress),
            .ports = parse_ranges(require(environment, kPorts), kMaxPort).value_or(std::vector<int>()),
            .run_id = require(environment, kRunIdVariable)};
  auto hosts = expand_hosts(require(environment, kHosts));
  const auto counts = expand_counts(require(environment, kRankCounts));
  if (hosts.size() != counts.size() || step.ports.empty()) {
    throw failure("the {}* variables are damaged; only the plugin may set them", kStepVariablePrefix);
  }
  step.nodes.reserve(hosts.size());
  for (std::size_t i = 0; i < hosts.size(); ++i) step.nodes.push_back({std::move(hosts[i]), counts[i]});
  return step;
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

std::string node_address(const std::string& name, const std::string& node_addr) {
  if (node_addr.empty() || node_addr == name) return name;
  const auto by_name = resolve(name);
  const auto configured = resolve(node_addr);
  const bool name_leads_there =
      !by_name.empty() && std::find(configured.begin(), configured.end(), by_name.front()) != configured.end();
  return name_leads_there ? name : node_addr;
}

}  // namespace dlrun::slurm
