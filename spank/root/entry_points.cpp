// The hooks that Slurm calls. Everything that the plugin does as root starts here. Until a child or a task has given
// up its privileges, root runs only this folder and the helpers of the core that docs/security.md lists.
//
//   hook              process, user            goes to                 to
//   init              all; slurmstepd as root  root/register_flags     declare the --dl-* flags
//   init_post_opt     srun, sbatch, salloc     submit/review_request   check options, set the task count, hand over
//   local_user_init   srun                     submit/plan_step        assign ranks, choose the master and ports
//   user_init         slurmstepd, as root      root/slurmstepd         have an unprivileged child survey the node
//   task_init         each task, as the user   node/task               apply the rank's plan
//   task_exit         slurmstepd, as root      root/slurmstepd         have an unprivileged child tell srun of the exit
//   exit              srun                     submit/step_report      print the report, last on the screen
//
// No hook returns an error: an optional plugin's is ignored, and a required one's drains the node.
#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "spank/api/spank.hpp"
#include "spank/node/node_state.hpp"
#include "spank/node/task.hpp"
#include "spank/root/received_step.hpp"
#include "spank/root/register_flags.hpp"
#include "spank/root/slurmstepd.hpp"
#include "spank/submit/flags.hpp"
#include "spank/submit/plan_step.hpp"
#include "spank/submit/review_request.hpp"
#include "spank/submit/step_report.hpp"

namespace {

using namespace dlrun;
using namespace dlrun::spank;

bool on_users_side() { return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR; }

// Refusing ends the user's own command. slurmstepd logs and goes on.
template <typename Hook>
int guarded(Hook hook) noexcept {
  try {
    hook();
  } catch (const std::exception& error) {
    if (!on_users_side()) {
      slurm_error("dlrun: %s", error.what());
      return ESPANK_SUCCESS;
    }
    say(error.what());
    std::exit(exit_code_of(error));
  }
  return ESPANK_SUCCESS;
}

}  // namespace

extern "C" {

// SPANK_PLUGIN defines these as const, which in C++ would keep them local to this file.
extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(dl, 1)

int slurm_spank_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] {
    if (on_users_side() || spank_context() == S_CTX_REMOTE) register_flags(spank);
    if (on_users_side()) set_aside_inherited_flags();
  });
}

int slurm_spank_init_post_opt(spank_t /*spank*/, int argc, char** argv) {
  return guarded([&] {
    if (on_users_side()) review_request({argv, argv + argc});
  });
}

int slurm_spank_local_user_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] { plan_step(spank); });
}

int slurm_spank_user_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] {
    remember_step_gpus(spank);
    prepare_node(spank);
  });
}

int slurm_spank_task_init(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] {
    answer_if_asked(spank);
    prepare_agent(spank, remembered_step_gpus());
    if (const NodeState* node = node_state()) start_rank(spank, *node);
  });
}

int slurm_spank_task_exit(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] { report_task_exit(spank); });
}

int slurm_spank_exit(spank_t /*spank*/, int /*argc*/, char** /*argv*/) {
  return guarded([&] {
    if (spank_context() == S_CTX_LOCAL) finish_step_report();
  });
}

}  // extern "C"
