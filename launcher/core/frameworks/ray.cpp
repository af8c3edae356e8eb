// A Ray cluster. Rank 0 is the user's program, as the driver. Each node has one more rank, which is Ray's node there;
// that beside the driver is the head. All start as python/probe/dlrun_ray.py, which describes how they meet.
#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/frameworks.hpp"
#include "dlrun/program/python_command.hpp"

namespace dlrun::frameworks {
namespace {

Job ray_layout(Request request) {
  Job job = generic_layout(std::move(request));
  for (const Node& node : job.nodes) {
    if (node.rank_count == (&node == job.nodes.data() ? 2 : 1)) continue;
    throw usage_error(
        "ray starts one Ray node on each host, which deals out the GPUs itself, so it takes no count of ranks for {}; "
        "leave out --ntasks, --ntasks-per-node and --nproc-per-node (under mpirun, start one process on each host)",
        node.host);
  }
  if (!job.options.preload.empty()) {
    throw usage_error("{} means nothing to ray, which starts its workers itself", job.options.flag("preload"));
  }
  job.end_rule = ends_with_rank_0();
  return job;
}

FrameworkVariables ray_environment(const Job& job, const Rank& rank) {
  const Node& first = job.nodes.at(0);
  const Node& own = job.nodes.at(rank.node);
  const bool is_driver = rank.global == 0;
  const std::string server_role = rank.node == 0 ? "head" : "worker";
  FrameworkVariables variables{
      .identity = {{"RAY_ADDRESS", format_endpoint(first.address, job.master.port)},
                   {"VLLM_HOST_IP", own.address},
                   {"DL_RAY_TOKEN", job.token}},
      .tuning = {{"RAY_AUTH_MODE", "token"}, {"RAY_USAGE_STATS_ENABLED", "0"}},
      // Actors inherit their node's variables, and make worlds of their own.
      .unset = {"RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"},
      .role = is_driver ? "driver" : server_role};

  const PythonCommand command = find_python_or(job.command, job.python);
  std::vector<std::string>& argv = variables.argv = command.python;
  for (std::string& word : run_from_archive("dlrun_ray", rank.probe)) argv.push_back(std::move(word));
  const auto add = [&](std::string_view name, const auto& value) {
    argv.push_back(fmt::format("--{}={}", name, value));
  };
  add("host", own.host);
  add("address", own.address);
  add("gpus", rank.gpus.size());
  add("head-host", first.host);
  add("head-address", first.address);
  add("meeting-port", first.ports.at(1));
  if (!job.options.log_dir.empty()) add("logs", rank.error_file.substr(0, rank.error_file.rfind('/')));
  if (is_driver) {
    argv.emplace_back("--");
    argv.insert(argv.end(), command.program.begin(), command.program.end());
  } else if (rank.node == 0) {
    add("nodes", job.nodes.size());
    add("ray-port", job.master.port);
    add("dashboard-port", first.ports.at(0));
  }
  return variables;
}

FrameworkNeeds ray_needs(const Options& /*options*/) {
  return {.ranks_per_node = 1,
          .extra_on_first_node = 1,
          .takes_several_gpus = true,
          .lists_peers = true,
          .supervised = true,
          .shares_node = true,
          .needs_token = true,
          .runs_helper = true};
}

}  // namespace

constinit const Framework kRay{"ray", ray_layout, ray_environment, ray_needs};

}  // namespace dlrun::frameworks
