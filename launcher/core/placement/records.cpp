// Findings and placements as CBOR, which unlike JSON carries text that is not UTF-8.
#include "dlrun/placement/records.hpp"

#include <nlohmann/json.hpp>

#include "dlrun/placement/gpu_inventory.hpp"
#include "dlrun/placement/gpu_visibility.hpp"

namespace dlrun {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Core, cpus, numa)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PciDevice, address, name, cpus, bridges, vendor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, cores, numa_distances, accelerators, nics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InstalledGpu, pci, device_file, model)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuInventory, amd, gpus, pci_by_name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VisibleGpu, name, pci)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VisibleGpus, gpus, variable, notice)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeFindings, inventory, visible, machine, cpus, numa)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, index, pci)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Placement, gpus, cpus, numa, nics, visibility, sees_only_its_gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodePlacement, ranks, notices)

namespace {

std::string to_record(const nlohmann::json& value) {
  std::string record;
  nlohmann::json::to_cbor(value, record);
  return record;
}

}  // namespace

std::string encode(const NodeFindings& findings) { return to_record(findings); }
std::string encode(const Placement& placement) { return to_record(placement); }
std::string encode(const NodePlacement& node) { return to_record(node); }
NodeFindings decode_findings(std::string_view record) { return nlohmann::json::from_cbor(record).get<NodeFindings>(); }
Placement decode_placement(std::string_view record) { return nlohmann::json::from_cbor(record).get<Placement>(); }
NodePlacement decode_node_placement(std::string_view record) {
  return nlohmann::json::from_cbor(record).get<NodePlacement>();
}

}  // namespace dlrun
