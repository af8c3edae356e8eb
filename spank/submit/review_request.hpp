// srun, sbatch and salloc, after they have parsed their options and before anything is allocated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "dlrun/slurm/task_count.hpp"
#include "dlrun/slurm/user_binding.hpp"
#include "spank/submit/binding_options.hpp"

namespace dlrun::spank {

// An ordinary request has one component, and a heterogeneous one several.
struct Component {
  std::optional<int> het_group;
  slurm::GpuRequest gpus;
  slurm::UserBinding user_binding;
  bool isolates_gpus = false;
  std::optional<slurm::Allocation> allocation;  // Nothing if srun asks for a job of its own.
  int typed_tasks = 0;                          // --ntasks on this command line, or 0.
};

struct Submission {
  Settings settings;
  Options options;
  std::vector<Component> components;
  Environment environment;                     // The user's, before srun adds the step's variables.
  std::optional<std::string> hidden_launcher;  // In the first component's command.
  bool starts_agents = false;                  // This is the second srun of a supervised run.
};

// Called once per component. Does nothing unless the user has named a framework. Becomes dlrun for a supervised run.
void review_request(std::vector<std::string> site_arguments);

// What the reviews accepted. Nothing if no framework was named.
const std::optional<Submission>& submission();

}  // namespace dlrun::spank
