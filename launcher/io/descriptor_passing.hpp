// Sends open descriptors to another process of this host, over a Unix socket.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

// `bytes` must not be empty. False if they were not sent.
bool send_descriptors(int socket, std::string_view bytes, const std::vector<int>& descriptors);

struct ReceivedDescriptors {
  std::string bytes;  // Empty if nothing could be read.
  std::vector<FileDescriptor> descriptors;
};

// One packet, of up to 64 bytes and `most` descriptors. They close on exec.
ReceivedDescriptors receive_descriptors(int socket, std::size_t most);

}  // namespace dlrun
