#include "dlrun/diagnosis/verdict.hpp"

#include <algorithm>
#include <cstring>

#include "dlrun/job/hostlist.hpp"

namespace dlrun {

std::string name_hosts(std::vector<std::string> hosts) {
  constexpr std::size_t kLongest = 300;
  std::ranges::sort(hosts, [](const auto& a, const auto& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  const std::string list = fold_hosts(hosts);
  return list.size() > kLongest ? list.substr(0, kLongest) + "..." : list;
}

}  // namespace dlrun
