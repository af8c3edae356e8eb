// The small text files of /proc and /sys.
#pragma once

#include <dirent.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

// Empty if it cannot be read.
inline std::string file_text(const std::string& path) { return std::string(trim(read_file(path).value_or(""))); }

// The rest of the first line that starts with `label`.
inline std::string field(std::string_view text, std::string_view label) {
  for (const auto line : split(text, '\n')) {
    if (line.starts_with(label)) return std::string(trim(line.substr(label.size())));
  }
  return "";
}

inline bool has_word(const std::vector<std::string_view>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

// Sorted. None if the directory cannot be read.
inline std::vector<std::string> directory_entries(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(::opendir(path.c_str()), ::closedir);
  while (const dirent* entry = directory ? ::readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace dlrun
