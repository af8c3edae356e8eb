#include <algorithm>
#include <set>

#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/master.hpp"
#include "doctor/checks/checks.hpp"

namespace dlrun::doctor {
namespace {

constexpr std::size_t kMostNodes = 1000;  // Each may be a question to a name server.

bool means_loopback(const std::vector<IpAddress>& addresses) {
  return std::ranges::all_of(addresses, &IpAddress::is_loopback);
}

Finding check_own_name(const NetworkView& view) {
  const auto addresses = view.resolve(view.host_name);
  const std::string fix = "give the name the host's real address, in /etc/hosts or DNS";
  if (addresses.empty()) return warning("the host's own name does not resolve", fix);
  if (means_loopback(addresses)) {
    return warning("the host's own name means loopback to it, so a program that announces that address is not reached",
                   fix);
  }
  const auto is_own = [&](const IpAddress& address) {
    return std::ranges::count(view.interfaces, address, &Interface::address) > 0;
  };
  if (std::ranges::any_of(addresses, is_own)) return ok("the host's own name leads to it");
  return fault(fmt::format("the host's own name leads to {}, which no interface has", addresses[0].text()), fix);
}

struct Survey {
  std::size_t nodes = 0;
  std::vector<std::string> unknown;
  std::vector<std::string> only_by_address;
  std::vector<std::string> loopback;
  std::vector<std::string> unrouted;
  std::vector<std::string> unknown_masters;
  std::set<std::string> interfaces;

  void look_up(const NetworkView& view, const SlurmNode& node, const std::string& master_pattern) {
    ++nodes;
    const std::string master = fill_in_host(master_pattern, node.name);
    if (master != master_pattern && view.resolve(master).empty()) unknown_masters.push_back(master);
    const auto addresses = view.resolve(node.address);
    const bool is_here = node.host_name == view.host_name.substr(0, view.host_name.find('.')) ||
                         node.host_name == view.host_name || names_loopback(node.address);
    if (is_here) return;
    if (addresses.empty() || means_loopback(addresses)) {
      (addresses.empty() ? unknown : loopback).push_back(node.name);
      return;
    }
    if (node.address != node.name && view.resolve(node.name).empty()) only_by_address.push_back(node.name);
    for (const IpAddress& address : addresses) {
      if (const auto interface = view.interface_towards(address)) {
        interfaces.insert(interface->name);
        return;
      }
    }
    unrouted.push_back(node.name);
  }
};

}  // namespace

Findings check_names(const NetworkView& view, const std::vector<SlurmNode>& nodes, const Options& options) {
  Survey survey;
  for (const SlurmNode& node : nodes) {
    if (!node.is_switched_off() && survey.nodes < kMostNodes) survey.look_up(view, node, options.master_addr);
  }
  Findings findings{check_own_name(view)};
  const auto report = [&](auto severity, const std::vector<std::string>& names, const char* what, const char* fix) {
    if (!names.empty()) findings.push_back(severity(fmt::format("{} {}", what, fold_hosts(names)), fix));
  };
  const char* const add_names = "put their addresses into /etc/hosts or DNS";
  report(fault, survey.unknown, "no address is known for", add_names);
  report(fault, survey.loopback, "loopback is the address given for", add_names);
  report(fault, survey.unrouted, "no route leads to", "add a route, or correct the addresses");
  report(fault, survey.unknown_masters,
         "master-addr makes names that do not resolve:", "put them into /etc/hosts or DNS, or correct master-addr");
  report(warning, survey.only_by_address, "only Slurm's NodeAddr, and no name, leads to", add_names);
  if (findings.size() == 1 && !survey.interfaces.empty()) {
    findings.push_back(ok(fmt::format("the names of {}{} resolve, and routes lead there through {}",
                                      survey.nodes == kMostNodes ? "the first " : "", counted(survey.nodes, "node"),
                                      join({survey.interfaces.begin(), survey.interfaces.end()}, ", "))));
  }
  return findings;
}

}  // namespace dlrun::doctor
