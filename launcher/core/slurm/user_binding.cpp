#include "dlrun/slurm/user_binding.hpp"

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::slurm {
namespace {

constexpr const char* kBindsVariable = "SLURM_DL_USER_BINDS";
constexpr const char* kThreadsVariable = "SLURM_DL_THREADS_PER_CORE";

}  // namespace

void UserBinding::add(const UserBinding& other) {
  cpus |= other.cpus;
  memory |= other.memory;
  gpus |= other.gpus;
  if (threads_per_core == 0) threads_per_core = other.threads_per_core;
}

Environment UserBinding::to_variables() const {
  return {{kBindsVariable, std::string(cpus ? "cpus," : "") + (memory ? "memory," : "") + (gpus ? "gpus," : "")},
          {kThreadsVariable, std::to_string(threads_per_core)}};
}

UserBinding UserBinding::from_variables(const Environment& environment) {
  const std::string list = lookup(environment, kBindsVariable).value_or("");
  const auto kinds = split(list, ',');
  return {has_word(kinds, "cpus"), has_word(kinds, "memory"), has_word(kinds, "gpus"),
          parse_number(lookup(environment, kThreadsVariable).value_or("")).value_or(0)};
}

}  // namespace dlrun::slurm
