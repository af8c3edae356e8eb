#include <array>

#include "dlrun/error.hpp"
#include "dlrun/text.hpp"
#include "frameworks.hpp"

namespace dlrun {
namespace {

constexpr std::array kFrameworks{
    &frameworks::kTorch,
    &frameworks::kGeneric,
};

}  // namespace

const Framework& find_framework(std::string_view name, std::string_view origin) {
  for (const Framework* framework : kFrameworks) {
    if (framework->name == name) return *framework;
  }
  throw usage_error("{} is not valid for {}; expected one of: {}, {}", quote(name), origin, framework_names(),
                    kFrameworkOff);
}

std::string framework_names() {
  std::vector<std::string> names;
  names.reserve(kFrameworks.size());
  for (const Framework* framework : kFrameworks) names.emplace_back(framework->name);
  return join(names, ", ");
}

}  // namespace dlrun
