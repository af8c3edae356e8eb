#include "spank/submit/review_request.hpp"

#include <unistd.h>

#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/program/accelerate_default.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "spank/api/spank.hpp"
#include "spank/submit/flags.hpp"
#include "spank/submit/hand_over.hpp"
#include "spank/submit/review_program.hpp"
#include "spank/submit/slurm_parser.hpp"
#include "spank/submit/slurmctld.hpp"

namespace dlrun::spank {
namespace {

using slurm::kCountIsOurs;

struct Review {
  int components_seen = 0;
  std::optional<Submission> accepted;
  std::vector<std::string> exported_counts;
};

Review& review() {
  static Review instance;
  return instance;
}

bool in_srun() { return spank_context() == S_CTX_LOCAL; }

// Slurm's name for the variable of one component of a heterogeneous job.
std::string of_component(std::string_view variable, int het_group) {
  return fmt::format("{}_HET_GROUP_{}", variable, het_group);
}

// sbatch cannot yet know of a second component when it reviews the first, which therefore has the plain name.
std::string count_marker(int het_group) {
  return het_group == 0 ? kCountIsOurs : of_component(kCountIsOurs, het_group);
}

bool names_framework(const Settings& settings) {
  const auto framework = settings.find("framework");
  return framework != settings.end() && framework->second.value != kFrameworkOff;
}

void refuse_flags_without_framework() {
  for (const auto& [name, setting] : typed_flags()) {
    if (name == "framework") continue;
    throw usage_error("{} does nothing without a framework; add {}framework with one of: {}", setting.origin,
                      kSrunFlagPrefix, framework_names());
  }
}

Submission accept(const Settings& users, const std::vector<std::string>& site_arguments) {
  for (const auto& [name, setting] : typed_flags()) {
    if (!setting.value.starts_with('-') || parse_duration(setting.value.substr(1))) continue;
    throw usage_error("{0} needs a value, and took the option {1} for it; write {0}=VALUE", setting.origin,
                      quote(setting.value));
  }
  const Setting& framework = users.at("framework");
  find_framework(framework.value, framework.origin);
  if (const auto topology = users.find("topology"); topology != users.end()) {
    throw usage_error(
        "{} is for the site to set, in plugstack.conf; to see the plan for a file, run: dlrun --dry-run --topology "
        "FILE ...",
        topology->second.origin);
  }
  const Settings site = settings_from_site(site_arguments, "plugstack.conf");
  parse_settings(site, kSrunFlagPrefix);  // A fault is reported even where the user overrides the setting.
  Settings settings = merge_settings({users, site});
  Options options = parse_settings(settings, kSrunFlagPrefix);
  return {std::move(settings), std::move(options)};
}

std::optional<slurm::Allocation> enclosing_allocation(const SlurmParser& parser, const Environment& environment,
                                                      std::optional<int> het_group) {
  if (!in_srun() || !parser.is_set("jobid")) return std::nullopt;
  const std::uint32_t named = std::strtoul(parser.value("jobid").c_str(), nullptr, 10);
  const auto jobs = het_group ? load_component_jobs(named) : std::map<int, std::uint32_t>();
  const bool is_component = het_group && jobs.contains(*het_group);
  auto allocation = load_allocation(is_component ? jobs.at(*het_group) : named);
  if (!allocation || lookup(environment, "SLURM_JOB_ID") != std::to_string(named)) return allocation;

  // The controller gives only the sum of the CPUs.
  const std::string variable = "SLURM_JOB_CPUS_PER_NODE";
  const auto cpus =
      expand_counts(lookup(environment, is_component ? of_component(variable, *het_group) : variable).value_or(""));
  if (cpus.size() == allocation->nodes.size()) {
    for (std::size_t i = 0; i < cpus.size(); ++i) allocation->nodes[i].cpus = cpus[i];
  }
  allocation->count_is_ours = environment.contains(count_marker(is_component ? *het_group : 0));
  allocation->is_in_shell_step =
      slurm::is_in_step(environment) && !slurm::is_below_rank(environment) &&
      lookup(environment, "SLURM_STEP_NUM_TASKS") == lookup(environment, "SLURM_STEP_NUM_NODES");
  return allocation;
}

slurm::Candidates find_candidates(const SlurmParser& parser, bool only_if_whole) {
  auto given = parser.given({"partition", "exclusive", "nodelist"});
  const Partitions partitions = load_partitions(given["partition"].value);
  // With =user or =mcs, other jobs share the node.
  const bool are_whole = partitions.are_exclusive || given["exclusive"].value == "exclusive";
  if (only_if_whole && !are_whole) return {};
  const std::string& listed = given["nodelist"].value;
  const bool lists_hosts = !listed.empty() && listed.find('/') == std::string::npos;
  // A site's filter may send a job that names no partition to any of them.
  const bool may_go_anywhere = !are_whole && given["partition"].value.empty();
  if (may_go_anywhere && !lists_hosts) return {load_configured_nodes({})};
  return {load_configured_nodes(lists_hosts ? expand_hosts(listed) : partitions.hosts), are_whole, in_srun()};
}

slurm::TaskPlan plan_for(const SlurmParser& parser, const slurm::GivenOptions& given,
                         const std::optional<slurm::Allocation>& allocation, const Options& options) {
  return slurm::plan_tasks(given, allocation, slurm_release(), framework_needs(options).ranks_per_node, [&] {
    return find_candidates(parser, /*only_if_whole=*/!given.contains("cpus-per-task") && !given.contains("gpus"));
  });
}

// A later component with no count of its own inherits the first one's. Takes those out, and returns their names.
std::vector<std::string> remove_first_components_counts(slurm::GivenOptions& given, const Environment& environment,
                                                        int het_group) {
  std::vector<std::string> names;
  if (het_group == 0) return names;
  for (const std::string name : {"ntasks", "ntasks-per-node"}) {
    const bool has_own = environment.contains(of_component(variable_name("SLURM_", name), het_group));
    if (!given.contains(name) || !given.at(name).inherited || has_own) continue;
    given.erase(name);
    names.push_back(name);
  }
  return names;
}

// sbatch has already decided which variables the script gets. Those of a heterogeneous job are not ours to name.
void export_counts(const SlurmParser& parser, const slurm::TaskPlan& plan) {
  ::setenv(count_marker(review().components_seen - 1).c_str(), "1", 1);
  if (review().components_seen > 1) return;
  const auto export_count = [](const std::string& variable, const std::string& value) {
    ::setenv(variable.c_str(), value.c_str(), 1);
    review().exported_counts.push_back(variable);
  };
  for (const auto& [name, value] : plan.set) {
    if (name == "ntasks") export_count("SLURM_NTASKS", value);
    if (name != "ntasks-per-node") continue;
    export_count("SLURM_NTASKS_PER_NODE", value);
    const auto nodes = parser.is_set("nodes") ? parse_number(parser.value("nodes")) : std::nullopt;
    if (nodes) export_count("SLURM_NTASKS", std::to_string(std::int64_t{*nodes} * std::stoi(value)));
  }
}

void announce(const slurm::TaskPlan& plan, const Options& options) {
  const int per_node = framework_needs(options).ranks_per_node;
  const std::string per_gpus = plan.gpus.per_task > 1 ? counted(plan.gpus.per_task, "GPU") : "GPU";
  const std::string what =
      fmt::format("{} ({}{}{})", per_node > 0 ? counted(per_node, "task") + " per node" : "one task per " + per_gpus,
                  plan.added_gpus, plan.added_gpus.empty() ? "" : " ", plan.change);
  if (in_srun()) {
    say("starting " + what);
  } else if (review().components_seen > 1) {
    say("asking for " + what);
  } else {
    // A step inherits --gpus, and Slurm refuses one task that asks for the GPUs of several nodes.
    say(fmt::format("asking for {}; every srun in this job starts {} ranks, so give helper steps -n1 {}={}{}", what,
                    options.framework, options.flag("framework"), kFrameworkOff,
                    plan.gpus.total > 0 ? " --gres=none" : ""));
  }
}

Component review_component(const SlurmParser& parser, const Options& options, const Environment& environment) {
  Component component;
  if (in_srun()) component.het_group = parse_number(parser.value("het-group"));
  if (in_srun()) component.user_binding = read_user_binding(parser, environment);
  auto given = parser.given(slurm::task_option_names());
  // SLURM_HOSTFILE chooses the distribution without going through the parser.
  if (const auto value = parser.value("distribution"); value.starts_with("arbitrary")) given["distribution"] = {value};

  const auto allocation = enclosing_allocation(parser, environment, component.het_group);
  const auto strays =
      remove_first_components_counts(given, environment, allocation ? component.het_group.value_or(0) : 0);
  const slurm::TaskPlan plan = plan_for(parser, given, allocation, options);
  if (!plan.change.empty() || environment.contains(kCountIsOurs)) {
    for (const auto& name : strays) parser.reset(name);
  }
  for (const auto& name : plan.reset) parser.reset(name);
  for (const auto& [name, value] : plan.set) parser.set(name, value);
  if (!plan.change.empty()) {
    if (!in_srun()) export_counts(parser, plan);
    announce(plan, options);
  } else if (!plan.added_gpus.empty()) {
    say(fmt::format("adding {}, since a step gets none of a whole node's GPUs unless it asks", plan.added_gpus));
  }
  if (allocation && environment.contains(slurm::kSubmititVariable) &&
      (!plan.change.empty() || allocation->count_is_ours)) {
    say("submitit knows of one task on each node, so job.results() and job.stdout() will lack the other ranks; give it "
        "tasks_per_node, with the number of GPUs on each node");
  }
  if (allocation && environment.contains(slurm::kSubmititVariable) && options.max_restarts > 0) {
    say("submitit takes a rank's first error for its result, so job.results() may raise although a restart follows; "
        "wait until the job has left the queue before you call it");
  }
  if (allocation && allocation->is_in_shell_step && parser.given({"overlap", "exclusive", "exact"}).empty() &&
      (environment.contains("SLURM_STEP_GPUS") || !plan.change.empty())) {
    parser.set("overlap", "");
    say("adding --overlap, so that this step does not wait for the one that it was started in");
  }
  if (!plan.advice.empty()) say(plan.advice);
  if (in_srun() && !parser.is_set("kill-on-bad-exit") && !parser.is_any_set("wait"))
    parser.set("kill-on-bad-exit", "1");
  component.gpus = plan.gpus;
  component.allocation = allocation;
  component.typed_tasks = parse_number(slurm::value_of(slurm::typed_only(given), "ntasks")).value_or(0);
  component.isolates_gpus = in_srun() && isolates_gpus(parser, plan.gpus);
  return component;
}

// Without --no-kill, Slurm ends a job that loses a node before a spare can step in, or the node can be excluded.
void let_job_outlive_nodes(const SlurmParser& parser, const Options& options) {
  if ((options.spares > 0 || options.requeues > 0) && !parser.is_set("no-kill")) {
    parser.set("no-kill", "");
    say(fmt::format("adding --no-kill, which {} needs", options.flag(options.spares > 0 ? "spares" : "requeue")));
  }
  if (parser.value("no-kill") == "set") ::setenv(slurm::kJobHasNoKill, "1", 1);
}

// Slurm does not tell a job's steps of these options.
void prepare_job(const SlurmParser& parser, const Options& options) {
  let_job_outlive_nodes(parser, options);
  ::unsetenv(slurm::kJobHasSignal);  // That of the job which submits this one.
  if (parser.is_set("signal")) ::setenv(slurm::kJobHasSignal, parser.value("signal").c_str(), 1);
}

void hand_over_if_supervised(const std::string& dlrun, const Settings& settings, const SitePolicy& policy,
                             const std::optional<SlurmParser>& parser) {
  const auto reason = reason_to_supervise(settings);
  if (!reason) return;
  if (!parser) throw usage_error("this Slurm does not let the plugin hand {} over; run dlrun in the job", *reason);
  // What the second srun would refuse is refused here, as bad input.
  if (!parser->is_set("jobid")) {
    plan_for(*parser, parser->given(slurm::task_option_names()), std::nullopt,
             parse_settings(settings, kSrunFlagPrefix));
  }
  if (!parser->is_set("test-only")) hand_over(dlrun, settings, policy, *parser);
}

Component review_without_parser(const Environment& environment) {
  if (!lookup(environment, "SLURM_NTASKS_PER_NODE")) {
    throw usage_error(
        "this Slurm does not let the plugin set a task count; run it as: SLURM_NTASKS_PER_NODE=GPUS_PER_NODE "
        "SLURM_KILL_BAD_EXIT=1 srun ..., and give sbatch --ntasks-per-node in place of {}framework",
        kSrunFlagPrefix);
  }
  return {};
}

void say_if_accelerate_config_is_ignored(const Options& options, const Environment& environment) {
  if (const auto notice = describe_ignored_accelerate_config(first_program(), options, environment)) say(*notice);
}

}  // namespace

void review_request(std::vector<std::string> site_arguments) {
  Review& state = review();
  const bool is_first = ++state.components_seen == 1;
  for (const auto& variable : std::exchange(state.exported_counts, {})) ::unsetenv(variable.c_str());
  if (is_first) ::unsetenv(slurm::kRunIdVariable);
  if (!in_srun()) ::unsetenv(count_marker(state.components_seen - 1).c_str());

  const Environment environment = to_environment(environ);
  // A job's flags are for its steps, not for another job that it submits.
  const Settings inherited = in_srun() ? inherited_flags() : Settings();
  const Settings users = merge_settings({typed_flags(), settings_from_variables(environment), inherited});
  const bool changes_its_mind = state.accepted ? users.at("framework").value != state.accepted->options.framework
                                               : !is_first && names_framework(users);
  if (changes_its_mind) {
    throw usage_error("all components form one world; give {}framework once, before the first ':'", kSrunFlagPrefix);
  }
  const auto parser = names_framework(users) ? SlurmParser::find() : std::nullopt;
  const bool is_shell_of_salloc = in_srun() && parser && parser->is_set("interactive");
  if (!names_framework(users) || is_shell_of_salloc) {
    if (in_srun() && !is_shell_of_salloc) refuse_flags_without_framework();
    if (!in_srun()) parse_settings(typed_flags(), kSrunFlagPrefix);
    pass_on(inherited);
    return;
  }

  const std::string dlrun = take_dlrun_path(site_arguments);
  Submission next = accept(users, site_arguments);
  next.environment = environment;
  const SitePolicy policy = policy_from_site(site_arguments, "plugstack.conf");
  check_policy(policy, next.settings);
  if (in_srun() && parser && environment.contains(slurm::kHandedOver)) {
    if (!is_first) throw usage_error("a heterogeneous step cannot be supervised; start one component at a time");
    const Component& component = next.components.emplace_back(review_component(*parser, next.options, environment));
    prepare_agents_step(*parser, next.options, component.user_binding, component.isolates_gpus);
    next.starts_agents = true;
    state.accepted = std::move(next);
    return;
  }
  if (state.accepted) next.components = std::move(state.accepted->components);
  if (in_srun()) {
    user_master(next.options, without_leftovers(environment), "host", /*several_hosts=*/false);
    if (is_first) next.hidden_launcher = review_program(first_program(), parser, environment);
    hand_over_if_supervised(dlrun, next.settings, policy, parser);
    if (is_first) say_if_accelerate_config_is_ignored(next.options, environment);
  } else {
    pass_on(users);
    if (parser) prepare_job(*parser, next.options);
  }
  next.components.push_back(parser ? review_component(*parser, next.options, environment)
                                   : review_without_parser(environment));
  state.accepted = std::move(next);
}

const std::optional<Submission>& submission() { return review().accepted; }

}  // namespace dlrun::spank
