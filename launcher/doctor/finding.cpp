#include "doctor/finding.hpp"

#include <algorithm>
#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun::doctor {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array<std::string_view, 4> kSeverityNames{"ok", "skipped", "warning", "fault"};

std::string_view name_of(Severity severity) { return kSeverityNames.at(static_cast<std::size_t>(severity)); }

}  // namespace

int count(const Findings& findings, Severity severity) {
  return static_cast<int>(std::ranges::count(findings, severity, &Finding::severity));
}

void add(Findings& findings, std::string_view check, const std::string& host, Findings more) {
  for (Finding& finding : more) {
    finding.check = check;
    if (!host.empty()) finding.hosts = {host};
    findings.push_back(std::move(finding));
  }
}

Findings fold(const Findings& findings) {
  Findings folded;
  for (const Finding& finding : findings) {
    const auto same = std::ranges::find_if(folded, [&](const Finding& other) {
      return other.check == finding.check && other.message == finding.message && other.fix == finding.fix;
    });
    if (same == folded.end()) {
      const auto last = std::ranges::find(folded.rbegin(), folded.rend(), finding.check, &Finding::check);
      folded.insert(last == folded.rend() ? folded.end() : last.base(), finding);
      continue;
    }
    for (const auto& host : finding.hosts) {
      if (std::ranges::count(same->hosts, host) == 0) same->hosts.push_back(host);
    }
  }
  return folded;
}

std::string to_text(const Findings& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    const std::string where = finding.hosts.empty() ? "" : fold_hosts(finding.hosts) + ": ";
    text += fmt::format("{:<8} {:<10} {}\n", name_of(finding.severity), printable(finding.check),
                        printable(where + finding.message));
    if (!finding.fix.empty()) text += fmt::format("{:20}fix: {}\n", "", printable(finding.fix));
  }
  return text + fmt::format("\n{}, {}, {} skipped\n", counted(count(findings, Severity::kFault), "fault"),
                            counted(count(findings, Severity::kWarning), "warning"),
                            count(findings, Severity::kSkipped));
}

std::string to_json_report(const Findings& findings) {
  Json::Array entries;
  for (const Finding& finding : findings) {
    entries.emplace_back(Json::Object{{"check", finding.check},
                                      {"severity", std::string(name_of(finding.severity))},
                                      {"hosts", to_json(finding.hosts)},
                                      {"message", finding.message},
                                      {"fix", finding.fix.empty() ? Json() : Json(finding.fix)}});
  }
  const Json report = Json::Object{{"version", kFormatVersion},
                                   {"faults", count(findings, Severity::kFault)},
                                   {"warnings", count(findings, Severity::kWarning)},
                                   {"findings", entries}};
  return report.dump() + "\n";
}

Findings from_json_report(std::string_view json) {
  const Json report = Json::parse(json);
  if (from_json<int>(report["version"]) != kFormatVersion) throw failure("the report has another version");
  Findings findings;
  for (const Json& entry : report["findings"].as<Json::Array>()) {
    const auto severity = std::ranges::find(kSeverityNames, entry["severity"].as<std::string>());
    if (severity == kSeverityNames.end()) throw failure("the report has an unknown severity");
    findings.push_back({static_cast<Severity>(severity - kSeverityNames.begin()), entry["message"].as<std::string>(),
                        entry.contains("fix") ? entry["fix"].as<std::string>() : "", entry["check"].as<std::string>(),
                        from_json<std::vector<std::string>>(entry["hosts"])});
  }
  return findings;
}

Findings in_child(std::string_view what, Duration timeout, const std::string& fix,
                  const std::function<Findings()>& check) {
  try {
    return from_json_report(run_unprivileged(what, {.timeout = timeout, .max_record_size = 1 << 20},
                                             [&] { return to_json_report(check()); }));
  } catch (const Error& error) {
    return {fault(error.what(), fix)};
  }
}

}  // namespace dlrun::doctor
