// Usage: plan_bench [FLAG...] [XML_FILE]
// Times planning a node beside hwloc's own load of it. Without a file, the node is this machine.
#include <benchmark/benchmark.h>
#include <hwloc.h>

#include <algorithm>
#include <cstdlib>

#include "dlrun/confined.hpp"
#include "dlrun/error.hpp"
#include "dlrun/placement.hpp"

namespace {

const char* file = nullptr;

// Without hwloc's plugins, which we do not load either.
std::string seconds_to_load() {
  ::setenv("HWLOC_PLUGINS_PATH", "", 1);
  const auto start = dlrun::Clock::now();
  hwloc_topology_t topology = nullptr;
  hwloc_topology_init(&topology);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  if ((file != nullptr && hwloc_topology_set_xml(topology, file) != 0) || hwloc_topology_load(topology) != 0) {
    throw dlrun::failure("hwloc cannot load the topology");
  }
  hwloc_topology_destroy(topology);
  return std::to_string(std::chrono::duration<double>(dlrun::Clock::now() - start).count());
}

// A program loads a topology once, and a first load is slower than the next. So each has a new process, whose
// making is not counted.
void hwloc_load(benchmark::State& state) {
  const dlrun::Confinement confinement{std::nullopt, std::chrono::seconds(20), 1000};
  while (state.KeepRunning()) state.SetIterationTime(std::stod(run_confined("hwloc", confinement, seconds_to_load)));
}

// All of it: the confined child, hwloc's load, the record that comes back, and the plan.
void place_node(benchmark::State& state) {
  const dlrun::NodeRequest request{.options = {.topology = file != nullptr ? file : ""}, .imagined = file != nullptr};
  const int ranks = std::max(dlrun::count_gpus(request), 1);
  while (state.KeepRunning()) benchmark::DoNotOptimize(dlrun::place_node(request, ranks));
}

BENCHMARK(hwloc_load)->UseManualTime();
BENCHMARK(place_node)->UseRealTime();

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc > 1) file = argv[1];
  return benchmark::RunSpecifiedBenchmarks() > 0 ? 0 : 1;
}
