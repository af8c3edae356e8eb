// What ssh and the batch systems share: a list of hosts, and a command that starts one agent on one of them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "clusters/cluster.hpp"
#include "clusters/host_file.hpp"
#include "dlrun/base/error.hpp"

namespace dlrun::clusters {

using Words = std::vector<std::string>;

struct RemoteStarter {
  std::string name;
  Channel channel = Channel::kStdin;
  bool through_shell = false;                       // It hands one line to a shell, rather than executing words.
  std::function<Words(const ListedHost&)> command;  // Up to the remote command.
};

// ssh, or what DLRUN_SSH makes of it.
inline constexpr const char* kSshVariable = "DLRUN_SSH";
RemoteStarter ssh_starter(const Environment& environment, Duration node_timeout);

struct HostSource {
  std::string name;  // Such as "--hosts" or "PBS job 7".
  std::string job_id;
  std::vector<ListedHost> hosts;
  int Host::*slots = &Host::cpu_slots;  // What the list's slots count.
};

// Takes as many of the first hosts as --nnodes allows.
Cluster start_host_by_host(const ClusterQuery& query, HostSource source, const RemoteStarter& starter);

// Whether the user has placed this dlrun on its node, so that a batch job's other hosts are not its concern.
bool is_placed_by_hand(const ClusterQuery& query);

// For a batch job whose list of hosts, in `variable`, has gone.
Error missing_hosts(std::string_view job, std::string_view variable);

// A batch system's own starter keeps the agents within the job, so ssh serves only if that is missing or unwanted.
RemoteStarter first_installed(const std::vector<RemoteStarter>& starters, const ClusterQuery& query);

// All that does not describe this login or this host.
Environment forwarded_environment(Environment environment);

}  // namespace dlrun::clusters
