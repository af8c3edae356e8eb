#include "dlrun/job/master.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "dlrun/base/error.hpp"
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

Interface chosen_interface(const Options& options, std::string_view host, bool several_hosts) {
  const auto interfaces = local_interfaces();
  if (auto match = match_interface(interfaces, options.iface)) {
    if (!several_hosts || !match->address.is_loopback()) return *std::move(match);
    throw usage_error("{}={} is loopback, which cannot work on several nodes; leave it out, or name a real network",
                      options.flag("iface"), options.iface);
  }
  std::vector<std::string> known;
  for (const auto& [name, address] : interfaces) {
    if (!address.is_link_local()) known.push_back(fmt::format("{} ({})", name, address.text()));
  }
  throw failure("{}={} matches no interface on {}, which has {}; give one of those, or {}=auto", options.flag("iface"),
                options.iface, host, join(known, ", "), options.flag("iface"));
}

std::optional<Interface> interface_towards_first(const std::vector<std::string>& peers) {
  for (const auto& peer : peers) {
    for (const auto& address : resolve(peer)) {
      if (address.is_loopback()) continue;
      if (auto interface = interface_towards(address)) return interface;
    }
  }
  return std::nullopt;
}

std::string numeric_address(const std::string& host, const std::vector<std::string>& peers) {
  const auto addresses = resolve(host);
  if (addresses.empty())
    throw failure("{} does not resolve on {}, and the ranks need its address", quote(host), local_host_name());
  const auto first_v4 =
      std::find_if(addresses.begin(), addresses.end(), [](const auto& address) { return !address.is_v6; });
  const IpAddress& address = first_v4 != addresses.end() ? *first_v4 : addresses.front();
  const auto outward = address.is_loopback() ? interface_towards_first(peers) : std::nullopt;
  return (outward ? outward->address : address).text();
}

FileDescriptor claim_port(int port, std::string_view host, std::string_view flag) {
  FileDescriptor listener = listen_on(port);
  if (!listener) {
    const std::string reason =
        errno == EADDRINUSE ? "is already in use" : fmt::format("cannot be opened ({})", std::strerror(errno));
    throw failure("port {} on {} {}; choose another with {}", port, host, reason, flag);
  }
  return listener;
}

}  // namespace dlrun
