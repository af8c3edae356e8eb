// Chooses the network interface through which a node reaches the others.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/network.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// This machine's interface for the iface option or, without that, the one that leads to the first of `peers` that has
// a route. `peers` are names or addresses of the job's other hosts, and empty if it has none. Throws, listing the
// interfaces, if the option matches none, and if it is loopback although there are peers.
std::optional<Interface> choose_interface(const Options& options, std::string_view host,
                                          const std::vector<std::string>& peers);

// For a framework that takes no names. If `host` is this machine and its name means loopback here, the answer is our
// address towards `peers`. Throws if it does not resolve.
std::string numeric_address(const std::string& host, const std::vector<std::string>& peers);

}  // namespace dlrun
