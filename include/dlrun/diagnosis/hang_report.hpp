// Groups the stacks of a hung job, and names the odd one out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/time.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {

struct Hang {
  Duration silence{};
  std::vector<RankStack> stacks;
  std::vector<std::string> silent_hosts;     // Whose agents did not answer.
  std::optional<std::string> first_success;  // As Blame gives it.
};

Verdict describe_hang(const Hang& hang);

}  // namespace dlrun
