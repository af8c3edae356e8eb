#include "inspect/profile.hpp"

#include <algorithm>
#include <map>

#include "dlrun/base/error.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/diagnosis/job_report.hpp"

namespace dlrun::inspect {
namespace {

class FrameTable {
 public:
  // Outermost first.
  Json::Array number(const Stack& stack) {
    Json::Array numbers;
    for (const auto& frame : stack) {
      const auto [entry, is_new] = numbers_.try_emplace(frame, frames_.size());
      if (is_new)
        frames_.emplace_back(Json::Object{{"name", frame.function}, {"file", frame.file}, {"line", frame.line}});
      numbers.emplace_back(entry->second);
    }
    std::ranges::reverse(numbers);
    return numbers;
  }

  const Json::Array& frames() const { return frames_; }

 private:
  std::map<StackFrame, int> numbers_;
  Json::Array frames_;
};

// Samples in a row that are alike become one with more weight.
Json describe_profile(const RankEvidence& rank, FrameTable& table) {
  const Samples& samples = rank.samples;
  Json::Array stacks;
  Json::Array weights;
  for (std::size_t first = 0, end = 0; first < samples.order.size(); first = end) {
    while (end < samples.order.size() && samples.order[end] == samples.order[first]) ++end;
    stacks.emplace_back(table.number(samples.stacks.at(samples.order[first])));
    weights.emplace_back(static_cast<std::int64_t>(end - first) * samples.interval_us);
  }
  return Json::Object{{"type", "sampled"},
                      {"name", name_rank(rank)},
                      {"unit", "microseconds"},
                      {"startValue", 0},
                      {"endValue", std::ssize(samples.order) * samples.interval_us},
                      {"samples", std::move(stacks)},
                      {"weights", std::move(weights)}};
}

}  // namespace

Json to_speedscope(const JobEvidence& job) {
  FrameTable table;
  Json::Array profiles;
  for (const RankEvidence& rank : job.ranks) {
    if (!rank.samples.order.empty()) profiles.push_back(describe_profile(rank, table));
  }
  if (profiles.empty())
    throw failure("no rank gave samples, so there is no profile; that takes a Python with the probe");
  return Json::Object{{"$schema", "https://www.speedscope.app/file-format-schema.json"},
                      {"name", "job " + job.name},
                      {"exporter", own_release_name()},
                      {"shared", Json::Object{{"frames", table.frames()}}},
                      {"profiles", std::move(profiles)}};
}

}  // namespace dlrun::inspect
