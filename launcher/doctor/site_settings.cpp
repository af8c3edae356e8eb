#include "doctor/site_settings.hpp"

#include "dlrun/base/text.hpp"
#include "dlrun/job/site_policy.hpp"

namespace dlrun::doctor {

SiteSettings check_site_settings(const std::vector<std::string>& words, const std::string& file) {
  SiteSettings site{.file = file};
  const std::string fix = fmt::format("correct it in {}; until then every run is refused", file);
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word.find('=') == std::string::npos) {
      site.faults.push_back(
          fault(fmt::format("word {} of the site's settings in {} is not NAME=VALUE, and a value cannot hold a space",
                            i + 1, file),
                fix));
      continue;
    }
    try {
      const Settings settings = settings_from_site({word}, file);
      parse_settings(settings, "--");
      site.valid = merge_settings({settings, site.valid});
      if (const PolicySpec* rule = find_policy(word)) site.policy[rule->name] = word.substr(word.find('=') + 1);
    } catch (const Error& error) {
      std::string message = error.what();
      if (const auto at = message.find(quote(word)); at != std::string::npos) {
        message.replace(at, quote(word).size(), quote(word.substr(0, word.find('='))));
      }
      site.faults.push_back(fault(message, fix));
    }
  }
  try {
    if (site.faults.empty()) policy_from_site(words, file).check_limits(site.valid);
  } catch (const Error& error) {
    site.faults.push_back(fault(error.what(), fix));
  }
  return site;
}

Findings compare_site_settings(const SiteSettings& plugin, const SiteSettings& launcher) {
  Findings findings;
  for (const char* name : {"port-range", "iface", "master-addr", "supervision", "restart-limit"}) {
    const auto value = [&](const SiteSettings& site) -> std::string {
      if (site.policy.contains(name)) return quote(site.policy.at(name));
      return site.valid.contains(name) ? quote(site.valid.at(name).value) : "not set";
    };
    if (value(plugin) == value(launcher)) continue;
    findings.push_back(warning(
        fmt::format("{} is {} in {}, but {} in {}", name, value(plugin), plugin.file, value(launcher), launcher.file),
        "write the same word into both: srun reads the first, and dlrun the second"));
  }
  return findings;
}

}  // namespace dlrun::doctor
