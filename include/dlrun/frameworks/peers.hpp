// For frameworks whose ranks list one another, some as parameter servers and the rest as trainers.
#pragma once

#include <string>
#include <vector>

#include "dlrun/job/job.hpp"

namespace dlrun::frameworks {

// "ADDRESS:PORT" of a rank.
std::string endpoint_of(const Job& job, const Rank& rank);

// Peers are listed node by node, so a rank is its place in the list only if this does not throw.
void require_blocks(const Request& request);

// What each node runs, in the order of its local ranks.
struct RoleCounts {
  int chiefs = 0;  // On the first node only.
  int servers = 0;
  int trainers = 0;

  int per_node() const { return servers + trainers; }
};

// One server and one trainer, unless the options say otherwise.
RoleCounts role_counts(const Options& options, int chiefs = 0);

// Throws, with the fix, unless each node has a rank for each of its roles.
void check_role_counts(const Request& request, RoleCounts counts);

enum class Role { kChief, kServer, kTrainer };

// The endpoints of each role, node by node, and one rank's place among them.
struct Roles {
  std::vector<std::string> chiefs;
  std::vector<std::string> servers;
  std::vector<std::string> trainers;
  Role own = Role::kTrainer;
  int own_index = 0;
};

// A node's ranks after its servers are all trainers, however many there are.
Roles deal_roles(const Job& job, const Rank& rank, RoleCounts counts = {});

}  // namespace dlrun::frameworks
