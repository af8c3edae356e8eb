// Makes a private directory with our sitecustomize, through which Python ranks give their stacks or are preloaded. Runs
// in the agent process.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/base/environment.hpp"

namespace dlrun {

class PythonHook {
 public:
  explicit PythonHook(const Environment& environment);
  PythonHook(const PythonHook&) = delete;
  PythonHook& operator=(const PythonHook&) = delete;
  ~PythonHook();

  const std::string& directory() const { return directory_; }

 private:
  std::string directory_;
};

// Makes a private file whose time of change is 0, so that any touch shows.
void make_untouched_file(const std::string& path, std::string_view text = "");

}  // namespace dlrun
