// srun, sbatch and salloc, after they have parsed their options and before anything is allocated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "dlrun/slurm/task_count.hpp"
#include "spank/submit/user_binding.hpp"

namespace dlrun::spank {

// An ordinary request has one component, and a heterogeneous one several.
struct Component {
  std::optional<int> het_group;
  slurm::GpuRequest gpus;
  UserBinding user_binding;
  bool isolates_gpus = false;
};

struct Submission {
  Settings settings;
  Options options;
  std::vector<Component> components;
};

// Called once per component. Does nothing unless the user has named a framework. Becomes dlrun for a supervised run.
void review_request(std::vector<std::string> site_arguments);

// What the reviews accepted. Nothing if no framework was named.
const std::optional<Submission>& submission();

// Throws if the command would start ranks of its own in each of ours.
void refuse_nested_launcher(const std::vector<std::string>& command);

}  // namespace dlrun::spank
