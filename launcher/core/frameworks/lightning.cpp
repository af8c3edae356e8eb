// Lightning's Trainer and Fabric. Either must find a launcher that it knows, and be told the job's shape.
#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun::frameworks {
namespace {

// Lightning wants to see a GPU for each rank of a node, so ranks that see only their own must each pass for a node.
bool ranks_pass_for_nodes(const Job& job) {
  return job.options.gpu_visibility == GpuVisibility::kOwn && job.world_size > std::ssize(job.nodes);
}

Job lightning_layout(Request request) {
  Job job = generic_layout(std::move(request));
  const auto differ = [](const Node& a, const Node& b) { return a.rank_count != b.rank_count; };
  const auto odd = std::adjacent_find(job.nodes.begin(), job.nodes.end(), differ);
  if (odd == job.nodes.end() || ranks_pass_for_nodes(job)) return job;
  // srun hands over to dlrun before there is a job.
  const bool slurm_counts = job.under_slurm || job.options.flag_prefix != Options().flag_prefix;
  throw usage_error(
      "lightning needs the same number of ranks on every node, but {} has {} and {} has {}; give {}, or {}=own",
      odd[0].host, odd[0].rank_count, odd[1].host, odd[1].rank_count,
      slurm_counts ? "--gpus-per-node or --ntasks-per-node" : "--nproc-per-node", job.options.flag("gpu-visibility"));
}

FrameworkVariables lightning_environment(const Job& job, const Rank& rank) {
  FrameworkVariables variables = torch_environment(job, rank);
  Environment& identity = variables.identity;
  if (ranks_pass_for_nodes(job)) {
    identity["LOCAL_RANK"] = "0";
    identity["LOCAL_WORLD_SIZE"] = "1";
    identity["GROUP_RANK"] = identity["NODE_RANK"] = std::to_string(rank.global);
    identity["GROUP_WORLD_SIZE"] = std::to_string(job.world_size);
  }
  const std::string devices = identity.at("LOCAL_WORLD_SIZE");
  const std::string nodes = identity.at("GROUP_WORLD_SIZE");
  if (job.under_slurm) {
    // Lightning saves and requeues on SIGUSR1 only if it finds Slurm, and it looks for torchrun first.
    identity.erase("TORCHELASTIC_RUN_ID");
    variables.unset.emplace_back("TORCHELASTIC_RUN_ID");
    identity.insert({
        {"SLURM_LOCALID", identity.at("LOCAL_RANK")},
        {"SLURM_NODEID", identity.at("NODE_RANK")},
        {"SLURM_NTASKS_PER_NODE", devices},
        {"SLURM_NNODES", nodes},
    });
  }
  // Left to its own defaults, each rank would take one device and train alone.
  variables.tuning.insert({
      {"PL_TRAINER_DEVICES", devices},
      {"PL_TRAINER_NUM_NODES", nodes},
      {"LT_DEVICES", devices},
      {"LT_NUM_NODES", nodes},
  });
  // Only a parallel strategy checks a script's own `devices` against the job.
  if (job.world_size > 1) variables.tuning["PL_TRAINER_STRATEGY"] = "ddp";
  return variables;
}

FrameworkNeeds lightning_needs(const Options& /*options*/) { return {.save_signal = SIGUSR1}; }

}  // namespace

constinit const Framework kLightning{"lightning", lightning_layout, lightning_environment, lightning_needs};

}  // namespace dlrun::frameworks
