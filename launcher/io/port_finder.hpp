// Free ports for ranks that will bind them only seconds later, once they have imported their framework.
#pragma once

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/job/options.hpp"

namespace dlrun {

struct FoundPort {
  int port = 0;
  FileDescriptor listener;  // Close it to let the ranks have the port.
  FileDescriptor claim;     // While this is open, no other dlrun on the host picks the port.
};

// From the port range, where no outgoing connection will take it meanwhile. Throws if the range has none.
FoundPort find_free_port(const Options& options);

// Holds a name among this host's processes while it is open. Empty if another has it.
FileDescriptor claim_name(const std::string& name);

// A UDP socket on a port of the range. Empty if none is free.
FileDescriptor find_datagram_socket(PortRange range);

}  // namespace dlrun
