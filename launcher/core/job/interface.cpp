#include "dlrun/job/interface.hpp"

#include <algorithm>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

Interface interface_of_option(const Options& options, std::string_view host, bool several_hosts) {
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

}  // namespace

std::optional<Interface> choose_interface(const Options& options, std::string_view host,
                                          const std::vector<std::string>& peers) {
  if (options.iface.empty()) return interface_towards_first(peers);
  return interface_of_option(options, host, /*several_hosts=*/!peers.empty());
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

}  // namespace dlrun
