// Where the ranks meet, and through which interface a node gets there.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/environment.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// What the user fixed, by option or by exporting MASTER_ADDR and MASTER_PORT. We derive the rest.
struct UserMaster {
  std::optional<std::string> address;
  std::optional<int> port;
  std::optional<std::string> notice;  // Why a wish was passed over.
};

// `user_environment` must be free of leftovers. Throws for values that are malformed, and for an option that cannot
// work on several hosts.
UserMaster user_master(const Options& options, const Environment& user_environment, std::string_view master_host,
                       bool several_hosts);

std::string fill_in_host(std::string_view pattern, std::string_view host);

// This machine's interface for the iface option. Throws, listing the interfaces, if there is none.
Interface chosen_interface(const Options& options, std::string_view host, bool several_hosts);

// The interface that leads to the first of `peers` with an address other than loopback.
std::optional<Interface> interface_towards_first(const std::vector<std::string>& peers);

// For a framework that takes no names. If `host` is this machine and its name means loopback here, the answer is our
// address towards `peers`. Throws if it does not resolve.
std::string numeric_address(const std::string& host, const std::vector<std::string>& peers);

// Listens on `port`, or throws with the port, the host and the flag that chooses another.
FileDescriptor claim_port(int port, std::string_view host, std::string_view flag);

}  // namespace dlrun
