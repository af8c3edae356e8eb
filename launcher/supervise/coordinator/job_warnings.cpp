#include "supervise/coordinator/job_warnings.hpp"

#include <algorithm>

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/job_report.hpp"

namespace dlrun {
namespace {

constexpr Duration kFirstLookAfterSuccess = std::chrono::seconds(5);

// Rank 0 often goes on for a while after the others, to save the model.
constexpr Duration kWarnAfterFirstSuccess = std::chrono::minutes(5);

}  // namespace

std::optional<std::string> JobWarnings::note_alone(const RankEvidence& rank) {
  const bool is_known = !alone_.ranks.empty() && alone_.ranks[0].rank == rank.rank;
  if (!rank.trains_alone || is_known || has_warned_of_alone_) return std::nullopt;
  alone_.ranks.push_back(rank);
  auto warning = warn_of_training_alone(alone_);
  has_warned_of_alone_ = warning.has_value();
  return warning;
}

void JobWarnings::note_first_success(Clock::time_point now) {
  pause_ = kFirstLookAfterSuccess;
  look_at_ = now + pause_;
  warn_at_ = now + kWarnAfterFirstSuccess;
}

bool JobWarnings::begins_look(Clock::time_point now, const Blame& blame, const std::set<AgentId>& running) {
  if (!look_at_ || now < *look_at_) return false;
  pause_ *= 3;
  look_at_ = now + pause_;
  if (pause_ > kWarnAfterFirstSuccess || std::ranges::none_of(blame.evidence().ranks, &RankEvidence::has_met)) {
    look_at_.reset();
    return false;
  }
  asked_ = running;
  answers_.clear();
  return true;
}

std::optional<std::string> JobWarnings::on_evidence(AgentId agent, const JobEvidence& node, const Blame& blame) {
  if (!warn_at_ || asked_.erase(agent) == 0) return std::nullopt;
  answers_.insert(answers_.end(), node.ranks.begin(), node.ranks.end());
  if (!asked_.empty()) return std::nullopt;
  auto warning = warn_of_early_exit(blame.evidence_with(std::exchange(answers_, {})));
  if (warning) stop();
  return warning;
}

std::optional<std::string> JobWarnings::on_deadline(Clock::time_point now, const Blame& blame, const Options& options) {
  if (!warn_at_ || now < *warn_at_) return std::nullopt;
  stop();
  return fmt::format("{} exited with code 0 {} ago, and others still run; if they wait for it, {} would end them",
                     blame.first_success().value_or("a rank"), format_duration(kWarnAfterFirstSuccess),
                     options.flag("hang-timeout"));
}

}  // namespace dlrun
