// What a site forbids, in plugstack.conf or in dlrun's site file. Unlike a site's defaults these are no options, so no
// flag or variable names them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/job/options.hpp"

namespace dlrun {

struct SitePolicy {
  std::string file;  // Where it is written, for messages.
  bool forbids_supervision = false;
  std::optional<int> restart_limit;
  std::optional<int> requeue_limit;
  std::string words;  // As the site wrote them.

  // Throws if supervision is forbidden. `reason` is what needs it, and `instead` what the user can do.
  void check_supervision(std::string_view reason, std::string_view instead) const;

  // Throws if `settings`, which are valid, ask for more restarts or requeues than the limit.
  void check_limits(const Settings& settings) const;
};

struct PolicySpec {
  const char* name;
  const char* value_name;
  const char* help;
  const char* valid_values;
  bool (*store)(SitePolicy& policy, std::string_view value);  // False if the value is not valid.
};

std::span<const PolicySpec> policy_table();

// The row for a NAME=VALUE word, or null.
const PolicySpec* find_policy(std::string_view word);

// From the site's words in `file`, passing over the defaults among them. Throws for a bad value.
SitePolicy policy_from_site(const std::vector<std::string>& words, std::string_view file);

// Brings plugstack.conf's policy to the dlrun that srun hands over to, which also reads variables that srun does not.
// It holds beside the policy of dlrun's own file, so a user who sets the variable can only forbid more.
inline constexpr const char* kHandedOverPolicy = "SLURM_DL_POLICY";
SitePolicy handed_over_policy(const Environment& environment);

}  // namespace dlrun
