// Runs work that may crash, hang or read a user's input, in a child that holds no privileges.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun {

struct Credentials {
  uid_t uid;
  gid_t gid;
};

struct ChildLimits {
  std::optional<Credentials> become;  // Taken on for good before the work starts.
  Duration timeout;
  std::size_t max_record_size;
  int kept_descriptor = -1;  // All others are closed. The child has this one as kKeptDescriptor.
};

inline constexpr int kKeptDescriptor = 4;

// Returns the bytes that `work` returned, unread. Rethrows its Error, and throws a failure that starts with `what`
// if it crashes, returns too much or outlasts the timeout. Never waits for a child that cannot be killed.
std::string run_unprivileged(std::string_view what, const ChildLimits& limits,
                             const std::function<std::string()>& work);

}  // namespace dlrun
