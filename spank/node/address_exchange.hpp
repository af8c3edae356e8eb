// Only rank 0 can know its address on the interface that the user chose, so it tells the ranks on other nodes before
// its program starts. They reach it at its ordinary address, send the run's id, and get the address in return.
//
// One rank asks for its whole node, and adds the number of its ranks to the id. Release 0.1.0 knows only the bare id,
// which stands for one rank, and hangs up on anything else. Each rank then asks for itself.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/network.hpp"

namespace dlrun::spank {

// Lies in memory that the node's tasks share.
struct SharedAddress {
  enum class State { kUnasked, kAsking, kKnown, kEachAsks };

  std::atomic<State> state;
  std::array<char, 128> text;
};

// Returns when `askers` ranks have been told. Other connections neither count nor hold it up.
void tell_master_address(const FileDescriptor& listener, const std::string& run_id, const std::string& address,
                         int askers);

// Each of a node's `rank_count` ranks calls this.
std::string ask_master_address(const Endpoint& master, const std::string& run_id, SharedAddress& shared,
                               int rank_count);

}  // namespace dlrun::spank
