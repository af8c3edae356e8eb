#include "spank/submit/plan_step.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/peer_lists.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/pyxis.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "dlrun/slurm/user_binding.hpp"
#include "spank/submit/review_request.hpp"
#include "spank/submit/send_step.hpp"
#include "spank/submit/slurm_parser.hpp"
#include "spank/submit/slurmctld.hpp"
#include "spank/submit/step_notices.hpp"
#include "spank/submit/step_report.hpp"

namespace dlrun::spank {
namespace {

// In a smaller range, the port for reports would too often be another step's.
constexpr int kSmallestSharedRange = 100;
constexpr int kTriedPorts = 4;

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

// Where Slurm does not know of the nodes' GPUs, any that they have are the job's to use.
bool leaves_gpus_unmanaged(const std::vector<PlacedComponent>& components) {
  std::vector<std::string> hosts;
  for (const PlacedComponent& placed : components) {
    if (placed.job.gpus() > 0 || !placed.request.gpus.is_empty() || placed.request.gpus.is_typed) return false;
    for (const Node& node : placed.nodes) hosts.push_back(node.host);
  }
  const auto nodes = load_configured_nodes(hosts);
  return !nodes.empty() && std::ranges::none_of(nodes, &slurm::AllocatedNode::gpus);
}

// pyxis puts an image's variables over a task's, except those in its --container-env.
void keep_variables_in_container(const Environment& environment) {
  const auto parser = SlurmParser::find();
  if (!parser || !parser->has_option("container-env")) return;
  const std::string users = slurm::pyxis_option(environment, "env");
  parser->set_plugin_flag("container-env", users + (users.empty() ? "" : ",") + slurm::kKeptFromImage);
}

std::vector<int> choose_ports(const Submission& submission, const StepId& first, int count) {
  // A range that the user named beats Slurm's reserved ports, which beat the site's range.
  const auto range = submission.settings.find("port-range");
  if (range == submission.settings.end() || range->second.from_site) {
    auto reserved = load_reserved_ports(first);
    // Cray's PMI listens on the first.
    const bool may_be_crays = std::ssize(reserved) > count || ::access("/opt/cray", F_OK) == 0;
    const auto start = reserved.begin() + (may_be_crays && !reserved.empty() ? 1 : 0);
    if (reserved.end() - start >= count) return {start, start + count};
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

// A firewall may open only SrunPortRange on a login host, and only our own range elsewhere. The first of the step's
// ports in a range are the ranks', and their neighbours those of the next steps.
FileDescriptor listen_for_reports(const Submission& submission, const StepId& id, const std::vector<int>& taken) {
  auto range = submission.environment.contains("SLURMD_NODENAME") ? std::nullopt : SlurmParser::srun_ports();
  if (!range && submission.settings.contains("port-range")) range = submission.options.port_range;
  const int count = static_cast<int>(taken.size()) + kTriedPorts;
  if (range && range->size() >= std::max(kSmallestSharedRange, count)) {
    const auto ports = step_ports(*range, id.job, id.step, count);
    for (auto port = ports.end() - kTriedPorts; port != ports.end(); ++port) {
      if (std::ranges::count(taken, *port) > 0) continue;
      if (FileDescriptor listener = listen_on(*port)) return listener;
    }
  }
  return listen_on(0);
}

std::string take_reports(const Submission& submission, const std::vector<StepId>& ids,
                         const std::vector<PlacedComponent>& components, const slurm::Step& step) {
  std::map<std::uint32_t, std::set<std::string>> hosts;
  int world_size = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    for (const Node& node : components[i].nodes) {
      hosts[ids[i].job].insert(node.host);
      world_size += node.rank_count;
    }
  }
  std::vector<JobNodes> jobs;
  jobs.reserve(hosts.size());
  for (const auto& [job, names] : hosts) jobs.push_back({std::to_string(job), {names.begin(), names.end()}});
  return begin_step_report(std::move(jobs), step.run_id, world_size,
                           listen_for_reports(submission, ids[0], step.ports));
}

}  // namespace

void plan_step(spank_t spank) {
  if (!submission()) return;
  const Submission& accepted = *submission();
  const auto steps = component_steps(spank, accepted.components);
  const StepId& first = steps.front();

  slurm::Step step{.settings = accepted.settings, .run_id = fmt::format("{}.{}", first.job, first.step)};
  const Environment environment = to_environment(environ);
  slurm::UserBinding user_binding;
  std::vector<PlacedComponent> components;
  for (std::size_t i = 0; i < accepted.components.size(); ++i) {
    const Component& component = accepted.components[i];
    const RankAssignment layout = load_step_layout(steps[i]);
    const auto job = component.allocation ? component.allocation : load_allocation(steps[i].job);
    components.push_back({component, layout.nodes, job.value_or(slurm::Allocation())});
    step.in_blocks &= layout.in_blocks;
    user_binding.add(component.user_binding);
    step.nodes.insert(step.nodes.end(), layout.nodes.begin(), layout.nodes.end());
  }
  const auto say_notices = [&] { std::ranges::for_each(step_notices(accepted, components), say); };
  if (accepted.starts_agents) {
    say_notices();
    return;
  }
  const FrameworkNeeds needs = framework_needs(accepted.options);
  const Framework& framework = find_framework(accepted.options.framework);
  Request request{.options = accepted.options, .nodes = step.nodes, .in_blocks = step.in_blocks, .under_slurm = true};
  framework.layout(request);
  say_notices();
  step.gpus_are_unmanaged = leaves_gpus_unmanaged(components);
  step.is_in_pyxis = slurm::uses_pyxis(environment);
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
  choose_master(accepted.options, without_leftovers(environment), slurm::master_facts(step));
  if (step.is_in_pyxis) keep_variables_in_container(environment);
  if (accepted.options.probe) step.report_to = take_reports(accepted, steps, components, step);
  Environment variables = slurm::step_to_variables(step);
  variables.merge(user_binding.to_variables());
  if (::isatty(STDIN_FILENO) == 1) variables[slurm::kInputIsTyped] = "1";
  send_to_nodes(variables, /*heterogeneous=*/steps.size() > 1);
}

}  // namespace dlrun::spank
