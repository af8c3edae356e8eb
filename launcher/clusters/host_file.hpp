// Lists of hosts as people and batch systems write them. docs/hosts.md shows the forms.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace dlrun::clusters {

inline constexpr std::size_t kMaxHostFileSize = 64 << 20;
inline constexpr std::size_t kMaxHostLineLength = 64 << 10;

struct ListedHost {
  std::string name;  // Never starts with '-', nor does `user`, so neither can pass for a starter's option.
  std::string user;
  int slots = 0;        // 0 where the list does not say.
  int first_entry = 0;  // How many entries, repeats included, came before its first.
};

// Each gives at least one host, in the order of first mention and with repeats added up, or throws a usage error.
// `origin` is the flag or variable that the text or path came from.
std::vector<ListedHost> read_host_file(const std::string& path, std::string_view origin);
std::vector<ListedHost> parse_host_list(std::string_view list, std::string_view origin);

}  // namespace dlrun::clusters
