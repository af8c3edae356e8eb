#include "spank/node/once_per_node.hpp"

#include <unistd.h>

#include "dlrun/base/error.hpp"

namespace dlrun::spank {

void OncePerNode::say(const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  if (!is_claimed_.exchange(true)) {
    for (const auto& line : lines) dlrun::say(line);
    was_said_ = true;
  }
  for (int i = 0; i < 1000 && !was_said_; ++i) ::usleep(1000);
}

}  // namespace dlrun::spank
