#include "dlrun/diagnosis/step_blame.hpp"

#include <algorithm>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/job_report.hpp"

namespace dlrun {

void StepBlame::add(JobEvidence nodes, std::optional<int> failed_rank) {
  if (!nodes.silent_hosts.empty()) silent_hosts_ = nodes.silent_hosts;
  std::ranges::sort(nodes.ranks, {},
                    [&](const RankEvidence& rank) { return std::pair(rank.rank != failed_rank, rank.rank); });
  for (const RankEvidence& rank : nodes.ranks) {
    if (!rank.wait_status || !ended_.insert(rank.rank).second) continue;
    terminated_ += exit_code_of_wait_status(*rank.wait_status) == 128 + SIGTERM ? 1 : 0;
    blame_.rank_ended({.rank = rank.rank, .wait_status = *rank.wait_status, .last_words = rank}, rank.host);
  }
  blame_.note_running(std::move(nodes.ranks));
}

bool StepBlame::few_have_left() const {
  const JobEvidence& job = blame_.evidence();
  return 2 * std::ssize(ended_) <= job.world_size && std::ranges::any_of(job.ranks, &RankEvidence::has_met);
}

Verdict StepBlame::verdict() const {
  if (is_cancelled()) return {};
  Verdict verdict = blame_.verdict();
  // Only with a second task can a node tell a cancel, which kills all together.
  if (verdict.cause.signal == SIGKILL &&
      std::ranges::count(blame_.evidence().ranks, verdict.cause.host, &RankEvidence::host) == 1) {
    verdict.report.at(0) += ", as when its step is cancelled or out of memory";
  }
  if (!silent_hosts_.empty() && !has_cause()) {
    verdict.report.insert(verdict.report.begin(), "got no evidence from " + printable(name_hosts(silent_hosts_)));
  }
  return verdict;
}

std::vector<std::string> StepBlame::warnings() const {
  std::vector<std::string> warnings;
  for (const auto& warning : {warn_of_training_alone(blame_.evidence()), warn_of_mismatch(blame_.evidence())}) {
    if (warning) warnings.push_back(*warning);
  }
  return warnings;
}

}  // namespace dlrun
