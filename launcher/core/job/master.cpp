#include "dlrun/job/master.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

UserMaster user_master(const Options& options, const Environment& user_environment, std::string_view master_host,
                       bool several_hosts) {
  UserMaster fixed{.port = options.master_port};
  if (const auto port = lookup(user_environment, "MASTER_PORT"); port && !fixed.port) {
    fixed.port = parse_number(*port, 1, kMaxPort);
    if (!fixed.port) {
      throw usage_error("{} is not valid for MASTER_PORT; expected a port from 1 to {}", quote(*port), kMaxPort);
    }
  }

  const auto exported = lookup(user_environment, "MASTER_ADDR");
  const bool is_pattern = fill_in_host(options.master_addr, "") != options.master_addr;
  if (exported && (options.master_addr.empty() || is_pattern)) {
    if (!is_host_name(*exported)) {
      throw usage_error("{} is not valid for MASTER_ADDR; expected one host name or IP address, or unset it",
                        quote(*exported));
    }
    if (!several_hosts || !names_loopback(*exported)) {
      fixed.address = exported;
      return fixed;
    }
    fixed.notice =
        fmt::format("MASTER_ADDR={} cannot work on several nodes; using rank 0's host, {}", *exported, master_host);
  }
  if (!options.master_addr.empty()) {
    fixed.address = fill_in_host(options.master_addr, master_host);
    if (several_hosts && names_loopback(*fixed.address)) {
      throw usage_error("{}={} cannot work on several nodes; leave it out, or give an address of rank 0's host",
                        options.flag("master-addr"), *fixed.address);
    }
  }
  return fixed;
}

std::string fill_in_host(std::string_view pattern, std::string_view host) {
  constexpr std::string_view kMark = "{host}";
  std::string text(pattern);
  if (const auto at = text.find(kMark); at != std::string::npos) text.replace(at, kMark.size(), host);
  return text;
}

MasterChoice choose_master(const Options& options, const Environment& user_environment, const MasterFacts& facts) {
  UserMaster fixed = user_master(options, user_environment, facts.host, facts.several_hosts);
  // Scripts export the first host of Slurm's list, but the network's order or a lost node may put rank 0 elsewhere.
  const auto is_named = [&](const Node& node) { return node.host == fixed.address && node.host != facts.host; };
  if (options.master_addr.empty() && facts.nodes != nullptr && std::ranges::any_of(*facts.nodes, is_named)) {
    fixed.notice =
        fmt::format("MASTER_ADDR={} does not run rank 0; using the host that does, {}", *fixed.address, facts.host);
    fixed.address.reset();
  }
  const auto derive_address = [&]() -> std::string {
    if (facts.chosen_address) return facts.chosen_address();
    if (!facts.meeting_address.empty()) return facts.meeting_address;
    return facts.reachable_name ? facts.reachable_name() : "127.0.0.1";
  };
  return {.master = {fixed.address ? *fixed.address : derive_address(),
                     facts.meeting_port.value_or(fixed.port.value_or(facts.default_port))},
          .user_gave_address = fixed.address.has_value(),
          .notice = fixed.notice};
}

}  // namespace dlrun
