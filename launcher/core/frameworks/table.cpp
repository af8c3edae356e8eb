#include "dlrun/frameworks/table.hpp"

#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/frameworks/frameworks.hpp"

namespace dlrun {
namespace {

constexpr std::array kFrameworks{
    &frameworks::kTorch,    &frameworks::kLightning, &frameworks::kAccelerate, &frameworks::kDeepSpeed,
    &frameworks::kRay,      &frameworks::kJax,       &frameworks::kTensorFlow, &frameworks::kPaddle,
    &frameworks::kPaddlePs, &frameworks::kTvm,       &frameworks::kGeneric,
};

}  // namespace

const Framework& find_framework(std::string_view name, std::string_view origin) {
  for (const Framework* framework : kFrameworks) {
    if (framework->name == name) return *framework;
  }
  throw usage_error("{} is not valid for {}; expected one of: {}, {}", quote(name), origin, framework_names(),
                    kFrameworkOff);
}

FrameworkNeeds framework_needs(const Options& options) {
  const Framework& chosen = find_framework(options.framework);
  const std::array given{std::pair{"servers", options.servers}, std::pair{"trainers", options.trainers},
                         std::pair{"groups", options.groups}};
  for (const auto& [option, value] : given) {
    if (!value || chosen.own_options.find(option) != std::string_view::npos) continue;
    std::vector<std::string> takers;
    for (const Framework* framework : kFrameworks) {
      if (framework->own_options.find(option) != std::string_view::npos) takers.emplace_back(framework->name);
    }
    throw usage_error("{} means nothing to {}; it goes with {}={}", options.flag(option), chosen.name,
                      options.flag("framework"), join(takers, " or "));
  }
  if (!options.accelerate_config.empty() && !is_among_words(chosen.name, "accelerate torch deepspeed lightning")) {
    throw usage_error("{} means nothing to {}; it goes with {}=accelerate", options.flag("accelerate-config"),
                      chosen.name, options.flag("framework"));
  }
  return chosen.needs != nullptr ? chosen.needs(options) : FrameworkNeeds();
}

bool needs_archive(const Options& options) {
  return options.probe || !options.preload.empty() || !options.accelerate_config.empty() ||
         framework_needs(options).runs_helper;
}

std::string framework_names() {
  std::vector<std::string> names;
  names.reserve(kFrameworks.size());
  for (const Framework* framework : kFrameworks) names.emplace_back(framework->name);
  return join(names, ", ");
}

}  // namespace dlrun
