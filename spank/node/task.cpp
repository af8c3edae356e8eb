#include "spank/node/task.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/framework.hpp"
#include "dlrun/job/master.hpp"
#include "dlrun/job/rank_files.hpp"
#include "dlrun/job/rank_plan.hpp"
#include "dlrun/placement/affinity.hpp"
#include "dlrun/placement/explain.hpp"
#include "dlrun/placement/granted_resources.hpp"
#include "dlrun/placement/records.hpp"
#include "dlrun/probe/journal.hpp"
#include "dlrun/probe/memory_files.hpp"
#include "dlrun/probe/step_evidence.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "dlrun/slurm/hand_over.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "spank/node/address_exchange.hpp"
#include "spank/node/error_file.hpp"
#include "spank/node/node_state.hpp"
#include "spank/node/step_environment.hpp"
#include "spank/node/survey.hpp"

namespace dlrun::spank {
namespace {

std::vector<std::string> task_command(spank_t spank) {
  int argc = 0;
  char** argv = nullptr;
  if (spank_get_item(spank, S_JOB_ARGV, &argc, &argv) != ESPANK_SUCCESS) return {};
  return {argv, argv + argc};
}

std::string address_on_chosen_interface(const slurm::Step& step, const Options& options, const Rank& rank,
                                        const NodeState& node, const Survey& survey, int world_size) {
  if (rank.node != 0) {
    return ask_master_address({step.master_address, step.ports.at(1)}, step.run_id, node.progress->master_address,
                              static_cast<int>(node.tasks.size()));
  }
  if (rank.global == 0 && step.nodes.size() > 1) {
    const auto listener = claim_port(step.ports.at(1), step.nodes[0].host, options.flag("port-range"));
    tell_master_address(listener, step.run_id, survey.interface_address, world_size - step.nodes[0].rank_count);
  }
  return survey.interface_address;
}

Master find_master(const slurm::Step& step, const Options& options, const Rank& rank, const NodeState& node,
                   const Survey& survey, const Environment& environment) {
  MasterFacts facts = slurm::master_facts(step);
  if (!options.iface.empty()) {
    facts.chosen_address = [&] {
      const int world_size = require_number(environment, "SLURM_STEP_NUM_TASKS");
      return address_on_chosen_interface(step, options, rank, node, survey, world_size);
    };
  }
  const MasterChoice choice = choose_master(options, survey.users_master, facts);
  if (rank.global == 0) {
    if (choice.notice) say(*choice.notice);
    // Let go at once: the program will listen there.
    claim_port(choice.master.port, facts.host, options.flag("master-port"));
  }
  return choice.master;
}

void apply(spank_t spank, const RankPlan& plan) {
  for (const auto& name : plan.unset) spank_unsetenv(spank, name.c_str());
  for (const auto& [name, value] : plan.set) {
    if (spank_setenv(spank, name.c_str(), value.c_str(), 1) != ESPANK_SUCCESS)
      throw failure("Slurm would not set {}", name);
  }
}

// Only a task knows its own placement. Each leaves it with the others', and the last one prints them all.
void explain_when_last(const NodeState& node, TaskRecord& own, const Job& job, int node_rank, Placement placement) {
  placement.cpus = own_cpus();  // Also where they are of Slurm's choosing.
  own.placement_size = encode(placement).copy(own.placement.data(), own.placement.size());
  if (++node.progress->tasks_placed < node.tasks.size()) return;
  std::vector<PlacedRank> ranks;
  for (const TaskRecord& task : node.tasks) {
    ranks.push_back({{.global = task.rank, .local = static_cast<int>(ranks.size()), .node = node_rank},
                     decode_placement({task.placement.data(), task.placement_size})});
  }
  write_all(STDERR_FILENO, explain_ranks(job, ranks));
}

// slurmstepd's own descriptor closes on exec, so that its other children never have it.
int inherit_journal(const NodeState& node) {
  return ::fcntl(node.journal.get(), F_SETFD, 0) == 0 ? node.journal.get() : -1;
}

std::string prepare_caches(const Options& options, const std::string& host, const NodeState& node) {
  const auto notice = prepare_cache_directory(options, host);
  if (notice) node.progress->cache_notice.say({*notice});
  return notice ? "" : cache_directory(options);
}

void plan_and_apply(spank_t spank, const NodeState& node) {
  if (!node.survey_error.empty()) throw Error(node.survey_exit_code, node.survey_error);
  const Survey survey = decode_survey(node.survey);
  const Environment environment = step_environment(spank, node.received);
  const slurm::Step step = slurm::step_from_variables(environment);
  Request request{.options = parse_settings(step.settings, kSrunFlagPrefix),
                  .nodes = step.nodes,
                  .run_id = step.run_id,
                  .command = task_command(spank),
                  .in_blocks = step.in_blocks,
                  .under_slurm = true};
  refuse_nested_launcher(request.command);  // srun saw only the first component's program.

  Rank rank = slurm::task_rank(environment, step.nodes);
  rank.error_file = temporary_error_file(environment, fmt::format("{}-{}", ::getuid(), step.run_id), rank.global);
  node.progress->survey_notices.say(survey.notices);
  const Node& here = step.nodes.at(rank.node);
  if (here.rank_count > 1)
    refuse_hidden_launcher(request.command, request.options, static_cast<int>(step.nodes.size()));
  const NodePlacement placed = place_task({.options = request.options, .environment = environment, .host = here.host},
                                          survey.binding, rank.local, here.rank_count);
  node.progress->placement_notices.say(placed.notices);
  if (!here.ports.empty()) claim_port(here.ports.at(rank.local), here.host, request.options.flag("port-range"));
  request.master = find_master(step, request.options, rank, node, survey, environment);

  const Framework& framework = find_framework(request.options.framework);
  const Job job = framework.layout(std::move(request));
  const int journal = inherit_journal(node);
  const ProbeFiles probe =
      job.options.probe ? describe_probe_files(make_probe_archive().release(), journal) : ProbeFiles();
  const std::string caches = prepare_caches(job.options, here.host, node);
  const RankPlan plan =
      plan_rank(framework, job, rank, {survey.interface, placed.ranks.at(0), nullptr, probe, caches}, environment);
  apply(spank, plan);
  // Where pyxis comes after us, it will set LOCAL_RANK to SLURM_LOCALID, which may name no GPU that the rank sees.
  const auto local_rank = lookup(plan.set, "LOCAL_RANK");
  if (step.is_in_pyxis && !is_in_rootless_container() && local_rank) {
    apply(spank, {.set = {{"SLURM_LOCALID", *local_rank}}});
  }
  apply_placement(plan.placement);

  TaskRecord& record = node.tasks[job_item<int>(spank, S_TASK_ID)];
  record.rank = rank.global;
  record.pid = ::getpid();
  note_error_file(record);
  const auto srun = lookup(environment, "SLURM_LAUNCH_NODE_IPADDR");
  const bool reports = srun && !step.report_to.empty();
  const std::size_t noted = note_start(journal, rank.global, ::getpid(),
                                       {.run = step.run_id,
                                        .name = step.run_id,
                                        .slurm_job = std::to_string(job_item<std::uint32_t>(spank, S_JOB_ID)),
                                        .world_size = job.world_size,
                                        .host = here.host,
                                        .srun = reports ? *srun + " " + step.report_to : ""});
  record.journal_bytes = reports ? noted : 0;
  if (job.options.explain) explain_when_last(node, record, job, rank.node, plan.placement);
  record.started = true;
}

// Until it executes the program a task has slurmstepd's name, which proctrack/linuxproc never signals, and on newer
// releases its signal handlers. A task that waits here for another must still end with the step.
void become_stoppable() {
  ::prctl(PR_SET_NAME, "dlrun-task");
  for (const int signal : {SIGTERM, SIGINT}) (void)std::signal(signal, SIG_DFL);
}

}  // namespace

void prepare_agent(spank_t spank, const Environment& gpu_variables) {
  std::array<char, 8> flag{};
  const bool is_idle = spank_getenv(spank, slurm::kOtherTasksAreIdle, flag.data(), flag.size()) == ESPANK_SUCCESS &&
                       job_item<int>(spank, S_TASK_ID) != 0;
  if (is_idle) ::_exit(0);
  for (const auto& [name, value] : gpu_variables) spank_setenv(spank, name.c_str(), value.c_str(), /*overwrite=*/0);
}

void answer_if_asked(spank_t spank) {
  std::array<char, 256> question{};
  std::array<char, 256> host{};
  if (spank_getenv(spank, kQuestionVariable, question.data(), question.size()) != ESPANK_SUCCESS) return;
  become_stoppable();
  try {
    spank_getenv(spank, "SLURMD_NODENAME", host.data(), host.size());
    answer_for_node(question.data(), host.data());
  } catch (const std::exception& error) {
    say(error.what());
    ::_exit(exit_code_of(error));
  }
  ::_exit(0);
}

void start_rank(spank_t spank, const NodeState& node) {
  become_stoppable();
  try {
    plan_and_apply(spank, node);
  } catch (const std::exception& error) {
    if (node.progress != nullptr) {
      node.progress->refusal.say({error.what()});  // A fault of the node is the same for all its tasks.
    } else {
      say(error.what());
    }
    ::_exit(exit_code_of(error));
  }
}

}  // namespace dlrun::spank
