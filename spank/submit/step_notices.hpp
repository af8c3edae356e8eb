// What srun says about a step once Slurm has laid it out, in a plain run and in a supervised one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spank/submit/review_request.hpp"

namespace dlrun::spank {

// A component as Slurm has placed it.
struct PlacedComponent {
  const Component& request;
  std::vector<Node> nodes;
  slurm::Allocation job;
};

std::vector<std::string> step_notices(const Submission& submission, const std::vector<PlacedComponent>& components);

}  // namespace dlrun::spank
