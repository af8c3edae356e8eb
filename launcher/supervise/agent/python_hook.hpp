// A private directory with our sitecustomize, through which a node's Python ranks give their stacks or are preloaded.
#pragma once

#include <string>
#include <string_view>

#include "dlrun/job/rank_plan.hpp"

namespace dlrun {

class PythonHook {
 public:
  explicit PythonHook(const Environment& environment);
  PythonHook(const PythonHook&) = delete;
  PythonHook& operator=(const PythonHook&) = delete;
  ~PythonHook();

  // Puts the directory first on PYTHONPATH, from which the hook takes it again.
  void equip(RankPlan& plan, const Environment& inherited) const;

  const std::string& directory() const { return directory_; }

  // Returns the path. The file's time of change is 0, so that any touch shows.
  std::string make_file(std::string_view name, std::string_view text = "") const;

 private:
  std::string directory_;
};

}  // namespace dlrun
