// Only rank 0 can know its address on the interface that the user chose, so it tells the ranks on other nodes before
// its program starts. They reach it at its ordinary address, send the run's id, and get the address in return.
#pragma once

#include <string>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun::spank {

// Returns when `askers` ranks have been told. Other connections neither count nor hold it up.
void tell_master_address(const FileDescriptor& listener, const std::string& run_id, const std::string& address,
                         int askers);

std::string ask_master_address(const std::string& host, int port, const std::string& run_id);

}  // namespace dlrun::spank
