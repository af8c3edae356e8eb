#include "dlrun/placement/records.hpp"

#include "dlrun/base/record.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"

namespace dlrun {

DLRUN_RECORD(Core, cpus, numa)
DLRUN_RECORD(PciDevice, address, name, cpus, bridges, vendor, device_id)
DLRUN_RECORD(Machine, cores, numa_distances, accelerators, nics)
DLRUN_RECORD(InstalledGpu, pci, device_file, model)
DLRUN_RECORD(GpuInventory, amd, gpus, pci_by_name)
DLRUN_RECORD(VisibleGpu, name, pci)
DLRUN_RECORD(VisibleGpus, gpus, variable, notice, corrections)
DLRUN_RECORD(NodeFindings, inventory, visible, machine, cpus, numa)
DLRUN_RECORD(Gpu, index, pci)
DLRUN_RECORD(Placement, gpus, cpus, numa, nics, visibility, sees_only_its_gpus)
DLRUN_RECORD(NodePlacement, ranks, notices)

std::string encode(const NodeFindings& findings) { return to_json(findings).pack(); }
std::string encode(const Placement& placement) { return to_json(placement).pack(); }
std::string encode(const NodePlacement& node) { return to_json(node).pack(); }
NodeFindings decode_findings(std::string_view record) { return from_json<NodeFindings>(Json::unpack(record)); }
Placement decode_placement(std::string_view record) { return from_json<Placement>(Json::unpack(record)); }
NodePlacement decode_node_placement(std::string_view record) { return from_json<NodePlacement>(Json::unpack(record)); }

}  // namespace dlrun
