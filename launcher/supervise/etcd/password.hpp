// Finds the password with which this node logs in to etcd. Runs in the main process.
#pragma once

#include <string>

#include "clusters/etcd.hpp"
#include "dlrun/base/environment.hpp"

namespace dlrun {

inline constexpr const char* kEtcdPasswordVariable = "DLRUN_ETCD_PASSWORD";

// The settings, with the password from their file or from the variable. Throws a usage error if their user has none.
EtcdSettings with_password(EtcdSettings settings, const Environment& environment);

}  // namespace dlrun
