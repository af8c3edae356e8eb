#include "supervise/watch/rank_probes.hpp"

#include <unistd.h>

#include <algorithm>
#include <memory>

#include "dlrun/frameworks/table.hpp"
#include "dlrun/probe/memory_files.hpp"
#include "dlrun/probe/node_evidence.hpp"

namespace dlrun {
namespace {

// The pause doubles after each look, and there are none once a rank has called a collective.
constexpr Duration kFirstLookForLoneRanks = std::chrono::seconds(15);
constexpr Duration kLastLookForLoneRanks = std::chrono::minutes(16);

}  // namespace

// The journal serves also with the probe off, for the ranks' states.
RankProbes::RankProbes(EventLoop& loop, const Options& options)
    : loop_(loop),
      archive_(needs_archive(options) ? make_probe_archive() : FileDescriptor()),
      journal_file_(make_journal()),
      files_(describe_probe_files(archive_.get(), options.probe ? journal_file_.get() : -1)),
      journal_path_(fmt::format("/proc/{}/fd/{}", ::getpid(), journal_file_.get())) {}

void RankProbes::clear() {
  lone_timer_.cancel();
  std::ignore = ::ftruncate(journal_file_.get(), 0);
  journal_.emplace(journal_path_);
}

void RankProbes::note_started(const std::map<pid_t, int>& ranks_by_pid, const RankStart& start,
                              const Answer& found_alone) {
  for (const auto& [pid, rank] : ranks_by_pid) note_start(journal_file_.get(), rank, pid, start);
  if (files_.journal >= 0 && start.world_size > 1) look_for_lone_ranks(kFirstLookForLoneRanks, false, found_alone);
}

bool RankProbes::has_raised(int rank, const std::set<pid_t>& programs) {
  journal_->update();
  const auto found = journal_->ranks().find(rank);
  return found != journal_->ranks().end() && std::ranges::any_of(found->second.last_words, [&](const auto& words) {
           return programs.contains(words.pid) && !words.evidence.exception.empty();
         });
}

RankEvidence RankProbes::note_ended(int rank, int wait_status) {
  note_exit(journal_file_.get(), rank, wait_status);
  journal_->update();
  const auto found = journal_->ranks().find(rank);
  return found != journal_->ranks().end() ? found->second.choose_last_words(wait_status) : RankEvidence();
}

void RankProbes::ask(Question question, Answer answer) {
  const auto evidence = std::make_shared<JobEvidence>();
  const auto thread = threads_.emplace(threads_.end(), loop_);
  const auto work = [evidence, question, path = journal_path_] {
    try {
      *evidence = collect_evidence(Journal(path), question);
    } catch (const std::exception&) {
      *evidence = {};  // The report goes without it.
    }
  };
  thread->run(work, [this, thread, evidence, answer = std::move(answer)] {
    loop_.post([this, thread] { threads_.erase(thread); });
    answer(std::move(*evidence));
  });
}

// A script may make its optimizer before it joins a group, so one look is not enough.
void RankProbes::look_for_lone_ranks(Duration pause, bool were_alone, const Answer& found_alone) {
  if (pause > kLastLookForLoneRanks) return;
  lone_timer_.after(pause, [=, this] {
    ask({.only_progress = true}, [=, this](JobEvidence node) {
      if (std::ranges::any_of(node.ranks, [](const RankEvidence& rank) { return rank.progress > 0; })) return;
      const bool are_alone = std::ranges::any_of(node.ranks, &RankEvidence::trains_alone);
      if (are_alone && were_alone) {
        found_alone(std::move(node));
      } else {
        look_for_lone_ranks(2 * pause, are_alone, found_alone);
      }
    });
  });
}

}  // namespace dlrun
