// What a check has to say, and its forms as text and as JSON.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "dlrun/base/file_descriptor.hpp"

namespace dlrun::doctor {

// With a warning runs work, but less well. With a fault they fail, or are not what the user asked for.
enum class Severity { kOk, kSkipped, kWarning, kFault };

// The message does not name the host that it is about, so that equal findings of many hosts fold into one.
struct Finding {
  Severity severity = Severity::kOk;
  std::string message;
  std::string fix;
  std::string check;
  std::vector<std::string> hosts;  // None for a setting of the whole cluster.
};
using Findings = std::vector<Finding>;

inline Finding ok(std::string message) { return {Severity::kOk, std::move(message)}; }
inline Finding skipped(std::string why, std::string fix = "") {
  return {Severity::kSkipped, std::move(why), std::move(fix)};
}
inline Finding warning(std::string message, std::string fix) {
  return {Severity::kWarning, std::move(message), std::move(fix)};
}
inline Finding fault(std::string message, std::string fix) {
  return {Severity::kFault, std::move(message), std::move(fix)};
}

int count(const Findings& findings, Severity severity);

// Adds `more` as the findings of `check` on `host`, or on the whole cluster if that is empty.
void add(Findings& findings, std::string_view check, const std::string& host, Findings more);

// One finding for those that differ only in their hosts, and each check's findings together.
Findings fold(const Findings& findings);

std::string to_text(const Findings& findings);
std::string to_json_report(const Findings& findings);

// Throws if it is not what to_json_report makes.
Findings from_json_report(std::string_view json);

// Runs a check that may hang or crash in a child. If it does, that is a fault of `what`, with this fix.
Findings in_child(std::string_view what, Duration timeout, const std::string& fix,
                  const std::function<Findings()>& check);

}  // namespace dlrun::doctor
