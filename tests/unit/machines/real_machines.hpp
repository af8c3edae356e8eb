// Eight real GPU machines as hwloc sees them: their cores, NUMA nodes, PCI trees, GPUs and network adapters.
#pragma once

#include <map>
#include <string>

#include "hwloc_xml.hpp"

namespace dlrun::hwloc_xml {

// By the names that their expected plans have in tests/unit/plans.
const std::map<std::string, Topology (*)()>& real_machines();

}  // namespace dlrun::hwloc_xml
