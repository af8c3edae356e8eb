// Chooses the network adapters beside each GPU.
#pragma once

#include <string>
#include <vector>

#include "dlrun/placement/machine.hpp"

namespace dlrun {

// The names of the nearest adapters, for each entry of `gpus`. Entries with the same nearest adapters split them.
std::vector<std::vector<std::string>> plan_nics(const Machine& machine, const std::vector<const PciDevice*>& gpus);

}  // namespace dlrun
