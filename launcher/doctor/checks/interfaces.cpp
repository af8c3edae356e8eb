#include <algorithm>

#include "dlrun/base/text.hpp"
#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {

Findings check_interfaces(const NetworkView& view, const Options& options, bool runs_ranks) {
  std::vector<std::string> names;
  for (const auto& [name, address] : view.interfaces) {
    if (!address.is_loopback() && !address.is_link_local() && std::ranges::count(names, name) == 0) {
      names.push_back(name);
    }
  }
  const std::string usable = names.empty() ? "none" : join(names, ", ");
  if (options.iface.empty()) {
    if (!names.empty()) return {ok("up, with an address: " + usable)};
    return {warning("only loopback is up, so a run cannot leave this host", "bring up a network interface")};
  }
  if (const auto match = match_interface(view.interfaces, options.iface)) {
    return {ok(fmt::format("iface={} means {}", options.iface, match->name))};
  }
  const std::string message =
      fmt::format("iface={} matches no interface; up, with an address: {}", options.iface, usable);
  if (!runs_ranks) return {ok(message + "; but no rank runs on a login node")};
  return {fault(message, "bring that network up, or set iface to a name or a subnet that every node has")};
}

}  // namespace dlrun::doctor
