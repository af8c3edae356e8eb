// The site's NAME=VALUE words, in plugstack.conf and in dlrun's own file.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dlrun/job/options.hpp"
#include "doctor/finding.hpp"

namespace dlrun::doctor {

struct SiteSettings {
  std::string file;
  Settings valid;
  std::map<std::string, std::string> policy;
  Findings faults;  // They never show the value of an unknown name, which may be a password on the wrong line.
};

SiteSettings check_site_settings(const std::vector<std::string>& words, const std::string& file);

// srun and dlrun should use the same network, ports and policy.
Findings compare_site_settings(const SiteSettings& plugin, const SiteSettings& launcher);

}  // namespace dlrun::doctor
