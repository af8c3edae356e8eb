#include "dlrun/job/apptainer.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

// Apptainer also installs itself under its former name.
bool names_apptainer(std::string_view argument) {
  return std::ranges::any_of(split_words(argument), [](auto word) {
    return base_name(word) == "apptainer" || base_name(word) == "singularity";
  });
}

}  // namespace

void pass_into_apptainer(RankPlan& plan, const Environment& inherited) {
  if (std::ranges::none_of(plan.argv, names_apptainer)) return;
  // Slurm's: some frameworks read them, and without the list of GPUs a rank might open another job's.
  Environment passed = inherited;
  std::erase_if(passed, [](const auto& variable) {
    const std::string& name = variable.first;
    return name.starts_with("SLURM_DL") || !(name.starts_with("SLURM_") || name.ends_with("_VISIBLE_DEVICES"));
  });
  for (const auto& name : plan.unset) passed.erase(name);
  for (const auto& [name, value] : plan.set) passed[name] = value;
  passed.erase("PYTHONPATH");  // It would replace the image's.

  const Environment identity = without_leftovers(plan.set);
  for (const auto& [name, value] : passed) {
    const std::string copy = "APPTAINERENV_" + name;
    const bool is_tuning = plan.set.contains(name) && !identity.contains(name) && !name.starts_with("MASTER_");
    // Apptainer gives a copy's value to a shell.
    const bool stays_text = value.find_first_of("$`\\") == std::string::npos;
    if (stays_text && !(is_tuning && inherited.contains(copy))) plan.set[copy] = value;
  }
}

}  // namespace dlrun
