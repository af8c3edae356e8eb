// Usage: plan_bench [FLAG...] [XML_FILE]
// Times planning a node, beside hwloc's own load of it and in large jobs, and diagnosing a large job.
// Without a file, the node is this machine.
#include <benchmark/benchmark.h>
#include <hwloc.h>

#include <algorithm>
#include <cstdlib>

#include "cli/command_line.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/diagnosis/blame.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/placement/read_node.hpp"
#include "dlrun/slurm/step_variables.hpp"
#include "made_up_ranks.hpp"
#include "supervise/launch/local_ranks.hpp"

namespace {

const char* file = nullptr;

// Without hwloc's plugins, which we do not load either.
std::string seconds_to_load(bool with_devices) {
  ::setenv("HWLOC_PLUGINS_PATH", "", 1);
  const auto start = dlrun::Clock::now();
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  if (with_devices) hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if ((file != nullptr && hwloc_topology_set_xml(topology, file) != 0) || hwloc_topology_load(topology) != 0) {
    throw dlrun::failure("hwloc cannot load the topology");
  }
  hwloc_topology_destroy(topology);
  return std::to_string(std::chrono::duration<double>(dlrun::Clock::now() - start).count());
}

// A program loads a topology once, and a first load is slower than the next. So each has a new process, whose
// making is not counted.
void hwloc_load(benchmark::State& state, bool with_devices) {
  const dlrun::ChildLimits limits{std::nullopt, std::chrono::seconds(20), 1000};
  const auto load = [&] { return seconds_to_load(with_devices); };
  while (state.KeepRunning()) state.SetIterationTime(std::stod(run_unprivileged("hwloc", limits, load)));
}

// All of it: the confined child, hwloc's load, the record that comes back, and the plan.
void place_node(benchmark::State& state) {
  const dlrun::NodeRequest request{.options = {.topology = file != nullptr ? file : ""},
                                   .from_file_only = file != nullptr};
  const int ranks = std::max(dlrun::count_gpus(request), 1);
  while (state.KeepRunning()) benchmark::DoNotOptimize(dlrun::place_node(request, ranks));
}

constexpr int kRanksPerNode = 8;

// Every other host of a cluster, so that the list does not fold into one range.
std::vector<dlrun::Node> scattered_nodes(const benchmark::State& state) {
  std::vector<dlrun::Node> nodes(state.range(0));
  for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i] = {fmt::format("gpu{:05}", 2 * i), kRanksPerNode};
  return nodes;
}

// From the coordinator's order to the plans of the last node's ranks, with Slurm's variables too.
void plan_as_agent(benchmark::State& state) {
  const auto launch =
      std::get<dlrun::Launch>(dlrun::parse_command_line({"/bin/true"}, {{"SLURM_JOB_ID", "1"}}, "/dev/null"));
  const auto [hosts, counts] = dlrun::fold_nodes(scattered_nodes(state));
  const int last = static_cast<int>(state.range(0)) - 1;
  const dlrun::Start order{.hosts = hosts,
                           .rank_counts = counts,
                           .node = last,
                           .first_rank = last * kRanksPerNode,
                           .rank_count = kRanksPerNode};
  const dlrun::AgentPlace place;
  const dlrun::NodePlacement placement{std::vector<dlrun::Placement>(kRanksPerNode)};
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(plan_ranks(launch, describe_job(launch, order), order, {place, placement}));
  }
}

// From srun's variables to a plan, as each of the last node's tasks does for itself.
void plan_as_tasks(benchmark::State& state) {
  const dlrun::Environment variables = dlrun::slurm::step_to_variables(
      {.nodes = scattered_nodes(state), .master_address = "gpu00000", .ports = {20000}, .run_id = "1.0"});
  const dlrun::Framework& torch = dlrun::find_framework("torch");
  const int last = static_cast<int>(state.range(0)) - 1;
  while (state.KeepRunning()) {
    for (int local = 0; local < kRanksPerNode; ++local) {
      const dlrun::Job job = torch.layout({.nodes = dlrun::slurm::step_from_variables(variables).nodes});
      const dlrun::Rank rank{.global = last * kRanksPerNode + local, .local = local, .node = last};
      benchmark::DoNotOptimize(plan_rank(torch, job, rank, {}, variables));
    }
  }
}

// From the ranks' records to the lines of the report.
void diagnose(benchmark::State& state) {
  const dlrun::JobEvidence job = dlrun::job_with_rank_behind(static_cast<int>(state.range(0)), 17);
  while (state.KeepRunning()) {
    if (describe_hang(job, {}, "output").cause.rank != 17) state.SkipWithError("the wrong rank was named");
  }
}

BENCHMARK(diagnose)->Arg(8192)->Arg(131072);
BENCHMARK(plan_as_agent)->Arg(1024)->Arg(16384);
BENCHMARK(plan_as_tasks)->Arg(1024)->Arg(16384);
BENCHMARK_CAPTURE(hwloc_load, with_devices, true)->UseManualTime();
BENCHMARK_CAPTURE(hwloc_load, cpus_only, false)->UseManualTime();
BENCHMARK(place_node)->UseRealTime();

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc > 1) file = argv[1];
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
