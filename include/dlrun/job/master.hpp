// Chooses the master's address and port. The plugin, the coordinator and --dry-run all do so here.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"
#include "dlrun/job/job.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

// What the user fixed, by option or by exporting MASTER_ADDR and MASTER_PORT. We derive the rest.
struct UserMaster {
  std::optional<std::string> address;
  std::optional<int> port;
  std::optional<std::string> notice;  // Why the user's MASTER_ADDR is not used.
};

// `user_environment` must be free of leftovers. Throws for values that are malformed, and for an option that cannot
// work on several hosts.
UserMaster user_master(const Options& options, const Environment& user_environment, std::string_view master_host,
                       bool several_hosts);

std::string fill_in_host(std::string_view pattern, std::string_view host);

// What a front end knows of rank 0's host. The first of the three addresses that is given is used, and the functions
// are called only then, since they may take the network.
struct MasterFacts {
  std::string host;
  bool several_hosts = false;
  const std::vector<Node>* nodes = nullptr;     // The job's, where known.
  std::function<std::string()> chosen_address;  // On the network that the user chose.
  std::string meeting_address;                  // Where the user told the nodes to meet, if that is this host.
  std::function<std::string()> reachable_name;  // How other hosts reach it. With none, the master is on loopback.
  std::optional<int> meeting_port;              // The nodes have met there, and the ranks take it over.
  int default_port = 0;                         // 0 if rank 0's agent is to find one.
};

struct MasterChoice {
  Master master;
  bool user_gave_address = false;
  std::optional<std::string> notice;  // As in UserMaster.
};

// What the user fixed, and otherwise what follows from `facts`. Throws as user_master does.
MasterChoice choose_master(const Options& options, const Environment& user_environment, const MasterFacts& facts);

}  // namespace dlrun
