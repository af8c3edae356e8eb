#include "dlrun/job/site_policy.hpp"

#include <algorithm>
#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::array kPolicies{
    PolicySpec{"supervision", "allow|forbid", "With forbid, refuse every supervised run.", "allow or forbid",
               [](SitePolicy& policy, std::string_view value) {
                 policy.forbids_supervision = value == "forbid";
                 return value == "allow" || value == "forbid";
               }},
    PolicySpec{"restart-limit", "N", "Refuse a max-restarts above N.", "a number from 0",
               [](SitePolicy& policy, std::string_view value) {
                 policy.restart_limit = parse_number(value);
                 return policy.restart_limit.has_value();
               }},
    PolicySpec{"requeue-limit", "N", "Requeue a job at most N times. With 0, refuse the requeue option.",
               "a number from 0",
               [](SitePolicy& policy, std::string_view value) {
                 policy.requeue_limit = parse_number(value);
                 return policy.requeue_limit.has_value();
               }},
};

void check_limit(const Setting& asked, std::string_view noun, std::optional<int> limit, std::string_view file) {
  if (!limit || parse_number(asked.value).value_or(0) <= *limit) return;
  throw usage_error("{} is {}, but this site allows {} ({}-limit in {}); give at most {}", asked.origin, asked.value,
                    counted(*limit, noun), noun, file, *limit);
}

}  // namespace

void SitePolicy::check_supervision(std::string_view reason, std::string_view instead) const {
  if (!forbids_supervision) return;
  throw usage_error("{} needs supervision, which this site forbids (supervision=forbid in {}); {}", reason, file,
                    instead);
}

void SitePolicy::check_limits(const Settings& settings) const {
  if (settings.contains("max-restarts")) check_limit(settings.at("max-restarts"), "restart", restart_limit, file);
  const auto requeue = settings.find("requeue");
  if (requeue == settings.end() || requeue->second.value == "0") return;
  if (requeue_limit == 0) {
    throw usage_error("this site forbids {} (requeue-limit=0 in {}); leave it out, or ask your admin",
                      requeue->second.origin, file);
  }
  check_limit(requeue->second, "requeue", requeue_limit, file);
}

std::span<const PolicySpec> policy_table() { return kPolicies; }

const PolicySpec* find_policy(std::string_view word) {
  const auto found =
      std::ranges::find_if(kPolicies, [&](const auto& spec) { return word.starts_with(std::string(spec.name) + "="); });
  return found == kPolicies.end() ? nullptr : &*found;
}

SitePolicy policy_from_site(const std::vector<std::string>& words, std::string_view file) {
  SitePolicy policy{.file = std::string(file)};
  for (const auto& word : words) {
    const PolicySpec* spec = find_policy(word);
    if (spec == nullptr) continue;
    const Setting setting{word.substr(word.find('=') + 1), fmt::format("the site's {} in {}", spec->name, file)};
    if (!spec->store(policy, lower_case(trim(setting.value)))) throw invalid_value(setting, spec->valid_values);
    policy.words += word + " ";
  }
  return policy;
}

SitePolicy handed_over_policy(const Environment& environment) {
  const std::string text = lookup(environment, kHandedOverPolicy).value_or("");
  const auto words = split_words(text);
  return policy_from_site({words.begin(), words.end()}, "plugstack.conf");
}

}  // namespace dlrun
