// Abstract Unix sockets, which have a name on their host but no file. They have no permissions either, so both ends
// check that the other is the same user.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

inline constexpr const char* kCoordinatorSocketPrefix = "dlrun-run/";

// The listening ones whose names start so, of any user, each with its inode.
std::map<std::string, std::string> list_local_sockets(const std::string& prefix);

// Does not block. The descriptor is empty if that fails.
FileDescriptor connect_locally(const std::string& name);

// The process at the other end, if it is this user's.
std::optional<pid_t> own_peer(int socket);

}  // namespace dlrun
