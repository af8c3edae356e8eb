#include "spank/submit/binding_options.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "dlrun/slurm/user_binding.hpp"

namespace dlrun::spank {
namespace {

constexpr int kTaskSharingSince = 2311;

bool mentions(std::string_view text, std::string_view word) { return text.find(word) != std::string_view::npos; }

}  // namespace

// Slurm reports --cpu-bind=none as set, with no value.
bool chooses_binding(const slurm::GivenOption& option) {
  const auto words = split(option.value, ',');
  return words.empty() || std::any_of(words.begin(), words.end(), [](std::string_view word) {
           return word != "verbose" && word != "v" && word != "quiet" && word != "q";
         });
}

slurm::UserBinding read_user_binding(const SlurmParser& parser, const Environment& environment) {
  slurm::UserBinding binding;
  for (const auto& [name, option] : parser.given({"cpu-bind", "mem-bind", "gpu-bind"})) {
    if (!chooses_binding(option)) continue;
    // A step leaves its masks in the environment, with their type beside them, for any srun inside it to inherit.
    if (name == "cpu-bind") binding.cpus = !option.inherited || !environment.contains("SLURM_CPU_BIND_TYPE");
    if (name == "mem-bind") binding.memory = true;
    if (name == "gpu-bind") binding.gpus = !option.inherited;  // The job's may be of our own making.
  }
  // Slurm grants whole cores even so, and keeps tasks off the other threads only by their masks.
  auto threads = parser.given({"hint", "threads-per-core"});
  binding.threads_per_core = parse_number(threads["threads-per-core"].value, 1)
                                 .value_or(mentions(threads["hint"].value, "nomultithread") ? 1 : 0);
  return binding;
}

bool isolates_gpus(const SlurmParser& parser, const slurm::GpuRequest& gpus) {
  auto given = parser.given({"gpu-bind", "tres-bind", "gres-flags", "ntasks-per-gpu"});
  if (mentions(given["gres-flags"].value, "allow-task-sharing")) return false;
  if (given.contains("gpu-bind")) return !mentions(given["gpu-bind"].value, "none");
  if (mentions(given["tres-bind"].value, "gpu:")) return !mentions(given["tres-bind"].value, "none");
  return gpus.per_task > 0 || given.contains("ntasks-per-gpu");
}

std::string describe_isolation(int release) {
  return std::string(
             "each task sees only its own GPUs, so LOCAL_RANK is 0 (DL_LOCAL_INDEX has its place on the node), and "
             "where the "
             "site constrains devices NCCL cannot send from GPU to GPU; to allow that, add ") +
         (release >= kTaskSharingSince ? "--gres-flags=allow-task-sharing or " : "") + "--gpu-bind=none";
}

}  // namespace dlrun::spank
