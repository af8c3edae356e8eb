// Supervised runs. srun executes dlrun, which runs the same srun line again with its agent as the program. That
// second srun asks for a task per rank as usual, and on each node the first task becomes the agent of them all.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "dlrun/job/site_policy.hpp"
#include "dlrun/slurm/user_binding.hpp"
#include "spank/submit/slurm_parser.hpp"

namespace dlrun::spank {

// Takes dlrun=PATH out of the words of plugstack.conf. Without it, the path is where dlrun is installed.
std::string take_dlrun_path(std::vector<std::string>& site_arguments);

// The origin of a setting of the user's that only dlrun can honour, if there is one.
std::optional<std::string> reason_to_supervise(const Settings& settings);

// Throws if the site does not allow what `settings` ask for.
void check_policy(const SitePolicy& policy, const Settings& settings);

// In the first srun. Throws for an option that needs a real task per rank, and for a dlrun that the plugin cannot work
// with.
[[noreturn]] void hand_over(const std::string& dlrun, const Settings& settings, const SitePolicy& policy,
                            const SlurmParser& parser);

// In the second srun, once it has its task count.
void prepare_agents_step(const SlurmParser& parser, const Options& options, const slurm::UserBinding& binding,
                         bool isolates_gpus);

}  // namespace dlrun::spank
