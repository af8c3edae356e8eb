// The entry points that Slurm calls. Each hands over to the file for its context:
//
//   srun, sbatch, salloc   init, init_post_opt   flags.cpp, submit.cpp   check options, set the task count
//   srun                   init_post_opt         hand_over.cpp           become dlrun, if the run is supervised
//   srun                   local_user_init       srun.cpp                find rank 0 and a port
//   slurmstepd, as root    user_init, task_exit  stepd.cpp               have the node surveyed, name a failed rank
//   each task, as the user task_init             task.cpp                apply the rank's plan
//
// No hook returns an error: an optional plugin's is ignored, and a required one's drains the node.
#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "spank/api/spank.hpp"
#include "spank/node/task.hpp"
#include "spank/root/slurmstepd.hpp"
#include "spank/submit/flags.hpp"
#include "spank/submit/hand_over.hpp"
#include "spank/submit/plan_step.hpp"
#include "spank/submit/review_request.hpp"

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
    restore_step_gpus(spank);
    start_rank(spank);
  });
}

int slurm_spank_task_exit(spank_t spank, int /*argc*/, char** /*argv*/) {
  return guarded([&] { report_task_exit(spank); });
}

}  // extern "C"
