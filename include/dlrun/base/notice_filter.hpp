// Keeps a job's notices few: each is said once, and one that many nodes give names only the first of them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

namespace dlrun {

class NoticeFilter {
 public:
  // What to say, if anything. `host` is where the notice comes from, if from a node.
  std::optional<std::string> pass(std::string text, const std::string& host = "") {
    if (said_.size() > kMaxNotices || said_.contains(text)) return std::nullopt;
    const std::string on_host = " on " + host;
    if (const auto place = text.find(on_host); !host.empty() && place != std::string::npos) {
      const std::string on_others = std::string(text).replace(place, on_host.size(), " on further nodes");
      if (++hosts_by_notice_[on_others] > kNamedHosts) text = on_others;
    }
    if (!said_.insert(text).second) return std::nullopt;
    return said_.size() > kMaxNotices ? "further notices are left out" : text;
  }

 private:
  static constexpr std::size_t kMaxNotices = 100;
  static constexpr int kNamedHosts = 4;

  std::set<std::string> said_;
  std::map<std::string, int> hosts_by_notice_;
};

}  // namespace dlrun
