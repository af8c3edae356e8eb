// What the user asked of Slurm's own binding, which wins over ours, and the variables that carry it to the nodes.
#pragma once

#include "dlrun/base/environment.hpp"

namespace dlrun::slurm {

struct UserBinding {
  bool cpus = false;
  bool memory = false;
  bool gpus = false;
  int threads_per_core = 0;  // The most that a rank may use. 0 for all.

  // A binding option in one component of a heterogeneous step holds for them all.
  void add(const UserBinding& other);

  Environment to_variables() const;
  static UserBinding from_variables(const Environment& environment);
};

}  // namespace dlrun::slurm
