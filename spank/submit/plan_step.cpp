#include "spank/submit/plan_step.hpp"

#include <unistd.h>

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "dlrun/slurm/user_binding.hpp"
#include "spank/submit/review_request.hpp"
#include "spank/submit/send_step.hpp"
#include "spank/submit/slurmctld.hpp"

namespace dlrun::spank {
namespace {

// Slurm calls us for just one component of a heterogeneous step, and not always for the first.
std::vector<StepId> component_steps(spank_t spank, const std::vector<Component>& components) {
  const StepId any{job_item<std::uint32_t>(spank, S_JOB_ID), job_item<std::uint32_t>(spank, S_JOB_STEPID)};
  if (components.size() == 1) return {any};
  const auto jobs = load_component_jobs(any.job);
  std::vector<StepId> steps;
  for (const auto& component : components) {
    const auto index = static_cast<int>(steps.size());
    steps.push_back(jobs.empty() ? StepId{any.job, any.step, index}
                                 : StepId{jobs.at(component.het_group.value_or(index)), any.step});
  }
  return steps;
}

// With --gpus, only the controller knows how many each node gave. A step's share of a job's is not on record.
std::map<std::string, int> gpus_by_host(const slurm::GpuRequest& request, std::uint32_t job_id) {
  if (request.per_node > 0 || request.total == 0) return {};
  std::map<std::string, int> gpus;
  int total = 0;
  for (const auto& node : load_allocation(job_id).value_or(slurm::Allocation()).nodes) {
    total += gpus[node.host] = node.gpus;
  }
  return total == request.total ? gpus : std::map<std::string, int>();
}

std::vector<int> choose_ports(const Submission& submission, const StepId& first, int count) {
  // A range that the user named beats Slurm's reserved ports, which beat the site's range.
  const auto range = submission.settings.find("port-range");
  if (range == submission.settings.end() || range->second.from_site) {
    auto reserved = load_reserved_ports(first);
    if (std::ssize(reserved) >= count) return {reserved.begin(), reserved.begin() + count};
  }
  return step_ports(submission.options.port_range, first.job, first.step, count);
}

void add_addresses(std::vector<Node>& nodes, const Options& options) {
  auto addrs = load_node_addrs();
  const bool has_pattern = fill_in_host(options.master_addr, "") != options.master_addr;
  std::vector<std::string> names;
  for (const Node& node : nodes) {
    const std::string& addr = addrs[node.host].empty() ? node.host : addrs[node.host];
    names.push_back(has_pattern ? fill_in_host(options.master_addr, node.host) : addr);
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i].address = numeric_address(names[i], names);
}

int most_ranks(const std::vector<Node>& nodes) {
  int most = 0;
  for (const Node& node : nodes) most = std::max(most, node.rank_count);
  return most;
}

}  // namespace

void plan_step(spank_t spank) {
  if (!submission()) return;
  const Submission& accepted = *submission();
  const auto steps = component_steps(spank, accepted.components);
  const StepId& first = steps.front();

  slurm::Step step{.settings = accepted.settings, .run_id = fmt::format("{}.{}", first.job, first.step)};
  std::optional<std::string> mismatch;
  slurm::UserBinding user_binding;
  bool hides_peers = false;
  for (std::size_t i = 0; i < accepted.components.size(); ++i) {
    const RankAssignment layout = load_step_layout(steps[i]);
    const auto& nodes = layout.nodes;
    step.in_blocks &= layout.in_blocks;
    const auto& gpus = accepted.components[i].gpus;
    if (!mismatch) mismatch = slurm::describe_mismatch(nodes, gpus, gpus_by_host(gpus, steps[i].job));
    user_binding.add(accepted.components[i].user_binding);
    const auto has_peers = [](const Node& node) { return node.rank_count > 1; };
    hides_peers |= accepted.components[i].isolates_gpus && std::any_of(nodes.begin(), nodes.end(), has_peers);
    step.nodes.insert(step.nodes.end(), nodes.begin(), nodes.end());
  }
  const FrameworkNeeds needs = framework_needs(accepted.options);
  const Framework& framework = find_framework(accepted.options.framework);
  Request request{.options = accepted.options, .nodes = step.nodes, .in_blocks = step.in_blocks, .under_slurm = true};
  framework.layout(request);
  const bool drives_all_gpus = needs.takes_several_gpus && most_ranks(step.nodes) == 1;
  if (mismatch && needs.ranks_per_node == 0 && !drives_all_gpus) say(*mismatch);
  if (hides_peers) say(describe_isolation(slurm_release()));
  const auto is_sites_visibility = [](const auto& entry) {
    return entry.first == "gpu-visibility" && entry.second.from_site;
  };
  if (user_binding.gpus) std::erase_if(step.settings, is_sites_visibility);

  const auto is_sites_network = [](const auto& entry) { return entry.first == "iface" && entry.second.from_site; };
  if (step.nodes.size() == 1) std::erase_if(step.settings, is_sites_network);  // It may be a node without one.

  const std::string& master_host = step.nodes.at(0).host;
  step.master_address = name_or_address(master_host, load_node_addrs(master_host)[master_host]);
  if (needs.lists_peers) {
    add_addresses(step.nodes, accepted.options);
    request.nodes = step.nodes;
    check_peer_lists(framework, std::move(request));
  }
  const int further_ports =
      needs.lists_peers ? most_ranks(step.nodes) : static_cast<int>(!accepted.options.iface.empty());
  step.ports = choose_ports(accepted, first, 1 + further_ports);
  // Each task chooses the master again, from its own environment. What all of them would refuse is refused here, once.
  choose_master(accepted.options, without_leftovers(to_environment(environ)), slurm::master_facts(step));
  Environment variables = slurm::step_to_variables(step);
  variables.merge(user_binding.to_variables());
  send_to_nodes(variables, /*heterogeneous=*/steps.size() > 1);
}

}  // namespace dlrun::spank
