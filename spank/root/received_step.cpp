#include "spank/root/received_step.hpp"

#include <array>

#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/slurm/step_variables.hpp"

namespace dlrun::spank {
namespace {

// Lines of NAME=VALUE.
std::string& received() {
  static std::string lines;
  return lines;
}

Environment& step_gpu_variables() {
  static Environment variables;
  return variables;
}

}  // namespace

void receive_flag_value(const char* value) {
  if (value != nullptr && std::string_view(value).starts_with(slurm::kStepVariablePrefix)) received() = value;
}

const std::string& received_variables() { return received(); }

bool step_was_sent(spank_t spank) {
  std::array<char, 64> value{};
  return !received().empty() ||
         spank_getenv(spank, slurm::kRunIdVariable, value.data(), value.size()) == ESPANK_SUCCESS;
}

void remember_step_gpus(spank_t spank) {
  std::array<char, 8192> value{};
  const auto read = [&](const char* name) {
    return spank_getenv(spank, name, value.data(), value.size()) == ESPANK_SUCCESS;
  };
  if (!read(slurm::kHandedOver)) return;
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "SLURM_STEP_GPUS"}) {
    if (read(name)) step_gpu_variables()[name] = value.data();
  }
}

const Environment& remembered_step_gpus() { return step_gpu_variables(); }

}  // namespace dlrun::spank
