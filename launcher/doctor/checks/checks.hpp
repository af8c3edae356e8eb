// The checks of settings, names and ports. Each is a function of values, in a file of its name.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/network.hpp"
#include "dlrun/job/options.hpp"
#include "dlrun/placement/gpu_inventory.hpp"
#include "doctor/finding.hpp"
#include "doctor/slurm_site.hpp"

namespace dlrun::doctor {

// cgroups.cpp: what the controller was told, and whether a step's cgroup bears that out.
Findings check_cgroup_settings(const SlurmSite& site);
Findings check_step_cgroup(const Record& config, const std::vector<int>& step_cpus);

// cpus_per_gpu.cpp
Findings check_cpus_per_gpu(const SlurmSite& site);

// gres.cpp
Findings check_gres(const SlurmNode& node, const std::vector<ConfigLine>& gres_conf, const GpuInventory& inventory,
                    const Machine& machine);

// names.cpp and interfaces.cpp: the network as one host sees it.
struct NetworkView {
  std::string host_name;
  std::vector<Interface> interfaces;
  std::function<std::vector<IpAddress>(const std::string&)> resolve;
  std::function<std::optional<Interface>(const IpAddress&)> interface_towards;
};
Findings check_names(const NetworkView& view, const std::vector<SlurmNode>& nodes, const Options& options);
Findings check_interfaces(const NetworkView& view, const Options& options, bool runs_ranks);

// ports.cpp. Lists of ports are sorted.
struct PortUse {
  std::vector<int> ephemeral;  // Those that the kernel gives to outgoing connections.
  std::vector<int> listening;
};
PortUse read_port_use(const std::string& root);
Findings check_ports(PortRange range, const PortUse& use, const Record& config);

// None where the site has no pyxis.
Findings check_pyxis(const std::vector<ConfigLine>& plugstack, const Environment& environment, bool runs_tasks);

}  // namespace dlrun::doctor
